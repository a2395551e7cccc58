import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field, create_model

from refuto.models.reply_schema import get_reply_schema
from refuto.schema.base_models import InputModel
from tests.support.model_server import make_sequence_script


class Click(InputModel):
    kind: Literal["click"]
    title: str = Field(default="", max_length=40)


class Wait(InputModel):
    kind: Literal["wait"]
    const: int = Field(ge=1)


class Plan(InputModel):
    first: Click
    """Where to begin."""
    steps: list[Annotated[Click | Wait, Field(discriminator="kind")]]
    note: str | None = None


async def test_nested_reply_type_round_trips_with_every_provider(server, spec, request_grade):
    plan = Plan(first=Click(kind="click", title="Go"), steps=[Wait(kind="wait", const=2)])
    server.script = make_sequence_script(plan)
    assert await request_grade(spec, reply_type=Plan) == plan
    schema = server.requests[0].schema
    assert list(schema["$defs"]["Click"]["properties"]) == ["kind", "title"]
    assert list(schema["$defs"]["Wait"]["properties"]) == ["kind", "const"]
    assert schema["$defs"]["Wait"]["properties"]["kind"]["enum"] == ["wait"]
    assert "oneOf" not in json.dumps(schema)


def test_openai_schema_has_closed_objects_with_all_fields_required():
    schema = get_reply_schema(Plan).openai
    for node in (schema, *schema["$defs"].values()):
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)


@pytest.mark.parametrize("dialect", ["openai", "google"])
def test_unsupported_keywords_move_to_description_and_ref_has_no_siblings(dialect):
    schema = getattr(get_reply_schema(Plan), dialect)
    assert schema["properties"]["first"] == {"description": "Where to begin.", "anyOf": [{"$ref": "#/$defs/Click"}]}
    title = schema["$defs"]["Click"]["properties"]["title"]
    assert title == {"type": "string", "description": '{"default": "", "maxLength": 40}'}


@pytest.mark.parametrize(("field_type", "value"), [(dict[str, int], {"a": 1}), (Any, 1), (tuple[int, str], (1, "a"))])
async def test_strict_mode_is_disabled_for_incompatible_type(server, request_grade, field_type, value):
    reply_type = create_model("Loose", __base__=InputModel, value=(field_type, ...))
    server.script = make_sequence_script({"value": value})
    for provider in ("openai", "anthropic"):
        assert (await request_grade(server.get_model_spec(provider), reply_type=reply_type)).value == value
    openai_request, anthropic_request = server.requests
    assert openai_request.body["text"]["format"]["strict"] is False
    assert anthropic_request.schema is None
    assert get_reply_schema(reply_type).text in anthropic_request.system
