"""The errors and stop reasons that are specific to one provider, in the form in which that provider sends them."""

import time

import pytest

from refuto.errors import ContextWindowError, InputError, ModelError
from refuto.schema.model_spec import ModelSpec
from tests.support.model_server import ScriptedReply, make_sequence_script

OVERFLOW_ERRORS = {
    "anthropic": ("anthropic", 400, {"message": "prompt is too long: 250000 tokens > 200000 maximum"}),
    "anthropic_output": ("anthropic", 400, {"message": "input length and `max_tokens` exceed context limit: 9 > 8"}),
    "anthropic_bytes": ("anthropic", 413, {"type": "request_too_large", "message": "Request exceeds the maximum size"}),
    "anthropic_stream": ("anthropic", 200, {"type": "invalid_request_error", "message": "prompt is too long"}),
    "bedrock": ("anthropic", 400, {"message": "Input is too long for requested model."}),
    "openai": ("openai", 400, {"code": "context_length_exceeded", "message": "Please adjust your input."}),
    "openai_stream": ("openai", 200, {"code": "context_length_exceeded", "message": "Please adjust your input."}),
    "google": (
        "google",
        400,
        {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)"},
    ),
    "llama_server": (
        "compatible",
        400,
        {"message": "request (9 tokens) exceeds the available context size (8 tokens)"},
    ),
    "ollama": ("compatible", 400, {"message": "the prompt is longer than the context length currently available"}),
    "vllm": ("compatible", 400, {"message": "The decoder prompt (length 9) is longer than the maximum model length"}),
    "gateway_stream": ("compatible", 200, {"message": "This model's maximum context length is 8 tokens."}),
}
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.2s"}
DAILY_QUOTA = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}


@pytest.mark.parametrize(("provider", "status", "error"), OVERFLOW_ERRORS.values(), ids=OVERFLOW_ERRORS)
async def test_context_overflow_raises_without_retry(server, spec, request_grade, status, error):
    server.script = make_sequence_script(ScriptedReply(status=status, error=error))
    with pytest.raises(ContextWindowError, match="exceeds the context window"):
        await request_grade(spec)
    assert len(server.requests) == 1


async def test_overflow_caused_by_max_tokens_is_retried_without_it(server, request_grade):
    message = "This model's maximum context length is 8192 tokens. However, you requested 16000 output tokens."
    server.script = lambda request: ScriptedReply(message, status=400) if request.max_tokens else {"score": 2}
    assert (await request_grade(server.get_model_spec())).score == 2


async def test_full_shared_context_of_llama_server_is_retried(server, request_grade):
    error = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}
    server.script = make_sequence_script(ScriptedReply(error=error), {"score": 2})
    assert (await request_grade(server.get_model_spec())).score == 2


async def test_interrupted_reply_that_mentions_context_window_is_not_overflow(server, spec, request_grade):
    server.script = make_sequence_script(ScriptedReply(raw=b'data: {"text": "prompt is too long"}\n\n'), {"score": 2})
    assert (await request_grade(spec)).score == 2


async def test_anthropic_window_stop_reason_is_not_retried_with_higher_limit(server, request_grade, call_log):
    stop_fields = {"stop_reason": "model_context_window_exceeded"}
    server.script = make_sequence_script(ScriptedReply({"score": 4}, fields=stop_fields))
    with pytest.raises(ContextWindowError, match="filled the context window"):
        await request_grade(server.get_model_spec("anthropic"))
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].calls == 1


async def test_schema_enforcement_failure_resends_same_request(server, request_grade, call_log):
    failure = ScriptedReply({"score": 4}, fields={"stop_reason": "schema_enforcement_failed"})
    server.script = make_sequence_script(failure, {"score": 1}, failure)
    assert (await request_grade(server.get_model_spec("anthropic"))).score == 1
    assert server.requests[0].body == server.requests[1].body
    with pytest.raises(ModelError, match="schema_enforcement_failed in 3 attempts"):
        await request_grade(server.get_model_spec("anthropic"), "Other work.")
    assert len(server.requests) == call_log.sum_usage_by_role()["judge"].calls == 5


@pytest.mark.parametrize(
    ("provider", "error"),
    [
        ("anthropic", {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        ("openai", {"code": "project_spend_limit_exceeded"}),
        ("google", {"code": 429, "details": [DAILY_QUOTA, RETRY_INFO]}),
    ],
)
async def test_exhausted_quota_is_not_retried(server, spec, request_grade, error):
    server.script = make_sequence_script(ScriptedReply(status=429, error=error))
    with pytest.raises(ModelError, match="HTTP 429"):
        await request_grade(spec)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [429, 200])
async def test_google_retry_waits_for_retry_info(server, request_grade, status):
    request_times = []
    script = make_sequence_script(
        ScriptedReply(status=status, error={"code": 429, "details": [RETRY_INFO]}), {"score": 1}
    )
    server.script = lambda request: request_times.append(time.monotonic()) or script(request)
    await request_grade(server.get_model_spec("google"))
    assert request_times[1] - request_times[0] >= 0.19


async def test_google_latest_alias_is_requested_from_v1beta(server, request_grade, monkeypatch):
    monkeypatch.delenv("GOOGLE_GENAI_API_VERSION", raising=False)
    assert (await request_grade(server.get_model_spec("google", "gemini-flash-latest"))).score == 3
    assert server.requests[0].path.startswith("/v1beta/models/gemini-flash-latest:")


@pytest.mark.parametrize("prefix", ["<think>\nHmm.\n</think>\n\n", '\n<think>It says {"score": 4}.</think>'])
async def test_leading_think_block_is_reasoning(server, request_grade, prefix):
    server.script = make_sequence_script(prefix + '{"score": 1}')
    assert (await request_grade(server.get_model_spec())).score == 1
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        '<think>{"score": 4}',
        '<think>It says </think>{"score": 4}</think>{"score": 4}',
        'It says <think></think>{"score": 4}',
        '<think></think><think></think>{"score": 4}',
    ],
)
async def test_other_think_tags_make_reply_invalid(server, request_grade, text):
    server.script = make_sequence_script(text, {"score": 1})
    assert (await request_grade(server.get_model_spec())).score == 1


@pytest.mark.parametrize(
    "model",
    [
        "anthropic:claude-opus-4-7",
        "anthropic:claude-sonnet-5",
        "anthropic:claude-haiku-5-5",
        "anthropic:claude-mythos-preview",
        "bedrock:us.anthropic.claude-opus-4-8-v1:0",
        "vertex:claude-fable-5-2@20261101",
    ],
)
def test_temperature_is_rejected_for_claude_models_without_it(model):
    with pytest.raises(InputError, match="does not accept a temperature"):
        ModelSpec.from_string(model, temperature=0)


@pytest.mark.parametrize(
    "model", ["anthropic:claude-opus-4-6", "anthropic:claude-sonnet-4-20250514", "anthropic:claude-3-7-sonnet-20250219"]
)
def test_temperature_is_accepted_for_earlier_claude_models(model):
    assert ModelSpec.from_string(model, temperature=0).temperature == 0
