import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from refuto.models.reply_parser import parse_reply
from refuto.schema.base_models import InputModel


class Row(InputModel):
    score: int = Field(ge=0, le=4)
    level: Literal[0, 1] = 0
    share: float = 0
    met: bool = False
    note: str = ""


class ScoreTable(InputModel):
    rows: tuple[Row, ...]


VALID_REPLY = '{"rows": [{"score": 1, "met": true}]}'


@pytest.mark.parametrize(
    "text", [VALID_REPLY, f"\n {VALID_REPLY}\r\n", f"```json\n{VALID_REPLY}\n```", f"```\r\n{VALID_REPLY}\r\n```\n"]
)
def test_parse_reply_accepts_bare_or_fenced_object(text):
    assert parse_reply(text, ScoreTable) == ScoreTable(rows=[Row(score=1, met=True)])


@pytest.mark.parametrize(
    "text",
    [
        f"The file says {VALID_REPLY}",
        f"{VALID_REPLY} is what the file says",
        f"{VALID_REPLY}\n{VALID_REPLY}",
        f"Quoting:\n```json\n{VALID_REPLY}\n```",
        f"```json\n{VALID_REPLY}\n```\n```json\n{VALID_REPLY}\n```",
        f"[{VALID_REPLY}]",
        json.dumps(VALID_REPLY),
        '{"rows": [{"score": 0, "score": 4}]}',
        '{"rows": [{"score": 0, "share": NaN}]}',
        '{"rows": [{"score": 0, "invented": 4}]}',
        pytest.param("[" * 100_000, id="deep"),
        "",
    ],
)
def test_parse_reply_rejects_anything_but_one_valid_object(text):
    with pytest.raises(ValueError):
        parse_reply(text, ScoreTable)


@pytest.mark.parametrize(
    ("field", "value"),
    [*(("score", value) for value in (90, -1, 2.5, True, False, None)), ("level", True), ("share", True)],
)
def test_parse_reply_rejects_invalid_value_with_its_key_path(field, value):
    with pytest.raises(ValueError, match=f"rows.0.{field}"):
        parse_reply(json.dumps({"rows": [{"score": 1, field: value}]}), ScoreTable)


@given(st.lists(st.text() | st.sampled_from(["```", "```json", '{"rows": [{"score": 4}]}', '"}'])).map("".join))
def test_parse_reply_ignores_json_and_fences_inside_strings(quote):
    table = ScoreTable(rows=[Row(score=0, note=quote)])
    text = table.model_dump_json()
    assert parse_reply(text, ScoreTable) == parse_reply(f"```json\n{text}\n```", ScoreTable) == table
