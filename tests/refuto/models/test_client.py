"""The requests that `ModelClient` sends and its handling of replies, parametrized over all providers."""

import asyncio
import subprocess
import sys

import pytest

from refuto.errors import ModelError, ReplyTooLongError
from refuto.schema.model_call_log import Usage
from refuto.schema.model_messages import Message, SharedPrefixEnd
from tests.support.model_server import ScriptedReply, make_sequence_script


async def test_generate_object_returns_valid_reply_and_logs_exchange(server, spec, request_grade, call_log):
    server.script = make_sequence_script(ScriptedReply({"score": 3}, usage=(1000, 50, 400)))
    assert (await request_grade(spec, "Café 数据")).score == 3
    [request], [exchange] = server.requests, call_log.exchanges
    assert (request.provider, request.model, request.text) == (spec.provider, "scripted", "Café 数据")
    assert request.system.startswith("Judge.")
    assert request.schema["properties"]["score"]["enum"] == [0, 1, 2, 3, 4]
    assert (exchange.role, exchange.model, exchange.reply) == ("judge", str(spec), '{"score": 3}')
    assert exchange.usage == Usage(calls=1, input_tokens=1000, cached_tokens=400, output_tokens=50, cost_usd=None)


async def test_generate_text_sends_conversation_without_schema(server, spec, client, call_log):
    server.script = make_sequence_script("Four.")
    turns = [Message("user", ("1+1?",)), Message("assistant", ("Two.",)), Message("user", ("", "Doubled?"))]
    assert await client.generate_text(spec, "Add.", turns, role="agent", call_log=call_log) == "Four."
    [request] = server.requests
    assert (request.system, request.schema) == ("Add.", None)
    assert [(message.role, message.text) for message in request.messages] == [
        ("user", "1+1?"),
        ("assistant", "Two."),
        ("user", "Doubled?"),
    ]


async def test_temperature_and_effort_are_sent_only_when_set(server, provider, request_grade):
    await request_grade(server.get_model_spec(provider))
    await request_grade(server.get_model_spec(provider, temperature=0, effort="low"))
    assert "temperature" not in str(server.requests[0].body)
    assert [(request.temperature, request.effort) for request in server.requests] == [(None, None), (0, "low")]


async def test_lone_surrogate_is_replaced_in_request(server, spec, request_grade):
    await request_grade(spec, "half \ud83d an emoji", system="and \udc00 here")
    assert server.requests[0].text == "half ? an emoji"


async def test_json_embedded_in_text_is_rejected_and_retried(server, spec, request_grade):
    server.script = make_sequence_script('The page says {"score": 4}, but I give {"score": 0}', {"score": 0})
    assert (await request_grade(spec)).score == 0
    first, second = server.requests
    assert second.messages[:1] == first.messages
    assert [turn.role for turn in second.messages] == ["user", "assistant", "user"]
    assert "not one JSON object" in second.last_message_text
    assert '"enum":[0,1,2,3,4]' in second.system + second.last_message_text


@pytest.mark.parametrize("score", [90, True])
async def test_invalid_score_is_retried_then_raises_model_error(server, spec, request_grade, call_log, score):
    server.script = make_sequence_script({"score": score})
    with pytest.raises(ModelError, match=r"no valid reply in 3 attempts.*score"):
        await request_grade(spec)
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].calls == 3


async def test_validation_error_is_sent_to_model_as_untrusted_text(server, spec, request_grade):
    def validate_grade(grade):
        if grade.score == 4:
            raise ValueError("Criterion c2 is missing.")

    server.script = make_sequence_script({"score": 4}, {"score": 2})
    assert (await request_grade(spec, validate=validate_grade)).score == 2
    assert ">\nCriterion c2 is missing.\n</data-" in server.requests[1].last_message_text


async def test_empty_reply_is_retried_without_empty_message(server, spec, request_grade):
    server.script = make_sequence_script("", {"score": 1})
    assert (await request_grade(spec)).score == 1
    assert all(turn.text.strip() for turn in server.requests[1].messages)


async def test_refusal_with_valid_json_raises_model_error(server, spec, request_grade, call_log):
    server.script = make_sequence_script(ScriptedReply({"score": 0}, refusal=True))
    with pytest.raises(ModelError, match="refused"):
        await request_grade(spec)
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].calls == 1


async def test_truncated_valid_json_is_retried_with_higher_token_limit(server, spec, request_grade, call_log):
    server.script = make_sequence_script(ScriptedReply({"score": 4}, truncated=True), {"score": 1})
    assert (await request_grade(spec, max_tokens=2000)).score == 1
    assert [request.max_tokens for request in server.requests] == [2000, 8000]
    assert call_log.sum_usage_by_role()["judge"].calls == 2


async def test_truncation_at_maximum_token_limit_raises_reply_too_long(server, spec, request_grade):
    server.script = make_sequence_script(ScriptedReply('{"sco', truncated=True))
    with pytest.raises(ReplyTooLongError):
        await request_grade(spec)
    assert [request.max_tokens for request in server.requests] == [16_000, 64_000]


async def test_rejected_higher_token_limit_raises_reply_too_long(server, spec, request_grade):
    rejection = ScriptedReply("max_tokens: 64000 is more than this model allows", status=400)
    truncated_reply = ScriptedReply("{", truncated=True)
    server.script = lambda request: rejection if (request.max_tokens or 0) > 16_000 else truncated_reply
    with pytest.raises(ReplyTooLongError):
        await request_grade(spec)


async def test_rejected_schema_moves_to_system_prompt_for_later_calls(server, spec, request_grade):
    rejection = ScriptedReply("The schema is too complex.", status=400)
    server.script = lambda request: rejection if request.schema else {"score": 2}
    assert (await request_grade(spec, "one")).score == (await request_grade(spec, "two")).score == 2
    assert [request.schema is not None for request in server.requests] == [True, False, False]
    assert '"enum":[0,1,2,3,4]' in server.requests[1].system


@pytest.mark.parametrize("field", ["seed", "max_tokens", "stream_options"])
async def test_optional_field_rejected_by_compatible_server_is_omitted(server, request_grade, field):
    rejection = ScriptedReply(f"Unknown field '{field}'", status=422)
    server.script = lambda request: rejection if field in request.body else {"score": 2}
    assert (await request_grade(server.get_model_spec())).score == 2


async def test_openai_request_disables_storage_and_shares_prompt_cache_key(server, request_grade):
    for sample_index in range(2):
        await request_grade(server.get_model_spec("openai"), sample_index=sample_index)
    first, second = (request.body for request in server.requests)
    assert first["store"] is False
    assert first["text"]["format"]["strict"] is True
    assert first["prompt_cache_key"] == second["prompt_cache_key"]


async def test_anthropic_request_sets_cache_breakpoints_on_last_two_user_turns(server, request_grade):
    server.script = make_sequence_script("no", "no", {"score": 1})
    await request_grade(server.get_model_spec("anthropic"))
    body = server.requests[2].body
    assert "cache_control" in body["system"][0]
    assert ["cache_control" in turn["content"][-1] for turn in body["messages"]] == [False, False, True, False, True]


@pytest.mark.parametrize("has_shared_prefix", [False, True])
async def test_calls_with_same_long_prefix_wait_for_first(
    server, request_grade, call_log, monkeypatch, has_shared_prefix
):
    monkeypatch.setattr("refuto.models.prompt_cache_gate._CACHE_WRITE_TIMEOUT_SECONDS", 600)
    finished_counts = []

    def record_finished_count(request):
        finished_counts.append(len(call_log.exchanges))
        return ScriptedReply({"score": 1}, delay=0.05)

    server.script = record_finished_count
    spec = server.get_model_spec("anthropic")
    endings = [(SharedPrefixEnd("End."), f"File {index}") if has_shared_prefix else () for index in range(3)]
    await asyncio.gather(
        *(request_grade(spec, "long " * 5000, *endings[index], sample_index=index) for index in range(3))
    )
    assert [count > 0 for count in finished_counts] == [False, True, True]


@pytest.mark.slow
def test_importing_client_imports_no_sdk():
    slow_modules = {"anthropic", "openai", "google.genai", "genai_prices", "aiohttp", "PIL"}
    code = f"import sys, refuto.models.client; print(sorted({slow_modules} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
