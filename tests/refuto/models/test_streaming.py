"""Streamed replies, errors during a stream, the idle timeout and TCP keepalive."""

import json
import socket
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from refuto.errors import ModelError, RefusalError
from refuto.models.completion_types import TokenCounts
from refuto.models.concurrency_limiter import AdaptiveLimiter
from refuto.models.endpoint import Endpoint
from refuto.models.http_transport import ModelHttpSession
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers import anthropic, openai
from refuto.models.providers.base import decode_response
from refuto.models.settings import ModelSettings
from tests.support.model_api_formats import RecordedModelRequest, build_response_body
from tests.support.model_event_streams import encode_event, generate_events
from tests.support.model_server import ScriptedReply, make_sequence_script

THROTTLING_ERRORS = {
    "anthropic": {"type": "overloaded_error", "message": "Overloaded"},
    "openai": {"code": "rate_limit_exceeded", "message": "Rate limit reached"},
    "google": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Resource exhausted"},
    "compatible": {"code": 429, "message": "Provider returned error"},
}


class RecordingLimiter(AdaptiveLimiter):
    throttle_count = 0

    async def record_throttle(self, endpoint, seconds):
        self.throttle_count += 1


async def test_request_asks_for_stream(server, spec, request_grade):
    await request_grade(spec)
    assert server.requests[0].is_streamed


async def test_complete_response_to_stream_request_is_accepted(server, spec, request_grade):
    def ignore_stream_option(request):
        return ScriptedReply(raw=json.dumps(build_response_body(request, ScriptedReply({"score": 1}))).encode())

    server.script = ignore_stream_option
    assert (await request_grade(spec)).score == 1


async def test_rejected_streaming_is_disabled_for_later_calls(server, spec, request_grade):
    rejection = ScriptedReply("Your organization must be verified to stream this model.", status=400)
    server.script = lambda request: rejection if request.is_streamed else {"score": 2}
    assert (await request_grade(spec, "one")).score == (await request_grade(spec, "two")).score == 2
    assert [request.is_streamed for request in server.requests] == [True, False, False]


async def test_stream_without_final_event_is_retried(server, spec, request_grade):
    event_count = {"anthropic": -2, "openai": -1, "google": -1, "compatible": -3}[spec.provider]
    server.script = make_sequence_script(ScriptedReply({"score": 4}, event_count=event_count), {"score": 1})
    assert (await request_grade(spec)).score == 1


async def test_throttling_error_in_stream_throttles_endpoint(server, spec, request_grade, client_factory):
    server.script = make_sequence_script(ScriptedReply(error=THROTTLING_ERRORS[spec.provider]), {"score": 1})
    async with client_factory(limiter=(limiter := RecordingLimiter(4))) as client:
        assert (await request_grade(spec, client=client)).score == 1
    assert limiter.throttle_count == 1


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 429, "message": "Slow down."}},
        {"error": {"code": "429", "message": "Slow down."}},
        {"choices": [{"finish_reason": "error", "message": {"content": '{"score": 4}'}, "error": {"code": 429}}]},
    ],
)
async def test_429_in_body_of_200_throttles_endpoint(server, request_grade, client_factory, body):
    server.script = make_sequence_script(ScriptedReply(raw=json.dumps(body).encode()), {"score": 1})
    async with client_factory(limiter=(limiter := RecordingLimiter(4))) as client:
        assert (await request_grade(server.get_model_spec(), client=client)).score == 1
    assert limiter.throttle_count == 1


async def test_client_error_in_stream_is_not_retried(server, spec, request_grade):
    server.script = make_sequence_script(ScriptedReply(error={"code": 402, "message": "No credit."}))
    with pytest.raises(ModelError, match=r"402.*No credit"):
        await request_grade(spec)
    assert len(server.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stall", [{"delay": 600}, {"event_interval": 600}], ids=["before_headers", "during_stream"])
async def test_idle_timeout_is_retried_once(server, spec, request_grade, client_factory, stall):
    server.script = make_sequence_script(ScriptedReply({"score": 1}, **stall))
    async with client_factory(model_idle_timeout=0.2) as client:
        with pytest.raises(ModelError, match=r"no data for 0\.2 s \(REFUTO_MODEL_IDLE_TIMEOUT\)"):
            await request_grade(spec, client=client)
    assert len(server.requests) == 2


@pytest.mark.slow
async def test_stream_may_last_longer_than_idle_timeout(server, request_grade, client_factory):
    server.script = make_sequence_script(ScriptedReply('{"score": 1}' + " " * 400, event_interval=0.05))
    async with client_factory(model_idle_timeout=1) as client:
        assert (await request_grade(server.get_model_spec(), client=client)).score == 1
    assert len(server.requests) == 1


@pytest.mark.slow
async def test_default_idle_timeout_starts_with_first_data_of_local_server(server, request_grade, monkeypatch):
    monkeypatch.setattr("refuto.models.http_transport.DEFAULT_IDLE_TIMEOUT_SECONDS", 0.2)
    server.script = make_sequence_script(
        ScriptedReply({"score": 4}, event_interval=600), ScriptedReply({"score": 1}, delay=0.5)
    )
    assert (await request_grade(server.get_model_spec())).score == 1


async def test_connection_uses_tcp_keepalive(server):
    server.script = make_sequence_script(ScriptedReply(event_interval=600))
    async with aclosing(ModelHttpSession(Endpoint("compatible", server.url), ModelSettings())) as session:
        body = b'{"messages": [], "stream": true}'
        async with await session.send_request("POST", URL(server.url), {}, body) as response:
            connection = response.connection.transport.get_extra_info("socket")
            assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


async def test_anthropic_reply_is_last_text_block(server, request_grade):
    blocks = [("text", 'The page says {"score": 4}.'), ("thinking", "Hmm."), ("text", '{"score": 1}')]
    content = [{"type": kind, kind: text} for kind, text in blocks]
    server.script = make_sequence_script(ScriptedReply(fields={"content": content}))
    assert (await request_grade(server.get_model_spec("anthropic"))).score == 1
    assert len(server.requests) == 1


async def test_anthropic_refusal_error_has_details(server, request_grade):
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for an exploit."}
    server.script = make_sequence_script(ScriptedReply(refusal=True, fields={"stop_details": details}))
    with pytest.raises(RefusalError, match=r"cyber.*It asks for an exploit"):
        await request_grade(server.get_model_spec("anthropic"))


@pytest.mark.parametrize(("provider", "module"), [("anthropic", anthropic), ("openai", openai)])
@given(text=st.text().filter(str.strip), fraction=st.floats(0, 1))
def test_any_prefix_of_stream_is_whole_reply_or_transient_error(provider, module, text, fraction):
    request = RecordedModelRequest(provider, "", {}, {})
    events = generate_events(request, build_response_body(request, ScriptedReply(text)))
    content = b"".join(encode_event(request, event) for event in events)
    expected_completion = decode_response(content, module.parse_completion)
    assert (expected_completion.text, expected_completion.tokens) == (text, TokenCounts(100, 20))
    try:
        assert decode_response(content[: int(len(content) * fraction)], module.parse_completion) == expected_completion
    except ProviderCallError as error:
        assert error.is_transient
