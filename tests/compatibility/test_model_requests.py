"""Prompt versions and reply schemas. Both are part of the reply cache key."""

import json

import pytest

from refuto.attribution.stub_response_generator import SampleReply
from refuto.attribution.trajectory_analysis import TrajectoryReview
from refuto.models.reply_schema import get_reply_schema
from refuto.rubrics.drafting.criteria_drafter import FileDrafts, WebDrafts
from tests.compatibility.model_script import create_reply
from tests.compatibility.released_store import RUN_IDS, invoke_command, load_pin
from tests.support.scripted_replies import ParsedRequest

RUN_NAMES = ["web_finding", "web_attribution", "files", "asks", "rollout"]
REPLY_CLASSES = {
    "attribution/trajectory": TrajectoryReview,
    "attribution/endpoint": SampleReply,
    "drafter/web": WebDrafts,
    "drafter/files": FileDrafts,
}


def rejudge_run(run_name, model_server):
    """Rejudge a stored run, and return the new run's record.

    A `compatible:` server is sent each reply schema without a provider's rewriting.
    """
    invoke_command("rejudge", RUN_IDS[run_name], *model_server.get_cli_args("compatible"))
    return json.loads(invoke_command("show", "last", "--json"))


def collect_conversation_schemas(run_name, model_server):
    """Return the schemas that the judge and the refuter are sent, whose classes are created at run time."""
    rejudge_run(run_name, model_server)
    return {
        ParsedRequest(request).role: request.schema
        for request in model_server.requests
        if "decisions" in request.schema["properties"]
    }


def create_reply_after_two_errors(request):
    """As the judge, send invalid JSON, then an unknown evidence id, then a valid reply."""
    parsed_request = ParsedRequest(request)
    if parsed_request.role == "refuter" or parsed_request.is_amendment:
        return create_reply(request)
    return parsed_request.grade_all("PASS", "unknown-evidence") if parsed_request.turn_index else "Invalid JSON"


def serialize_schema(schema):
    """Return `schema` as text, because key order is part of the cache key and dict equality ignores it."""
    return json.dumps(schema, indent=2)


@pytest.mark.parametrize("run_name", RUN_NAMES)
@pytest.mark.slow
def test_prompt_keys_and_versions_are_unchanged(model_server, run_name):
    assert rejudge_run(run_name, model_server)["prompts"] == load_pin("prompt_versions")[run_name]


def test_retry_prompt_keys_and_versions_are_unchanged(model_server):
    model_server.script = create_reply_after_two_errors
    assert rejudge_run("asks", model_server)["prompts"] == load_pin("prompt_versions")["asks_with_retries"]


@pytest.mark.parametrize("run_name", ["web_finding", "web_attribution", "files", "asks"])
def test_judge_and_refuter_schemas_are_unchanged(model_server, run_name):
    schemas = collect_conversation_schemas(run_name, model_server)
    expected_schemas = load_pin("reply_schemas")[run_name]
    assert schemas.keys() == expected_schemas.keys()
    for role, schema in schemas.items():
        assert serialize_schema(schema) == serialize_schema(expected_schemas[role])


@pytest.mark.parametrize("name", REPLY_CLASSES)
def test_reply_class_schema_is_unchanged(name):
    schema = get_reply_schema(REPLY_CLASSES[name]).plain
    assert serialize_schema(schema) == serialize_schema(load_pin("reply_schemas")[name])
