"""Tests of the model proxy, called directly and from an agent in the sandbox."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack

import aiohttp
import pytest

from refuto.errors import InputError
from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.matrix_config import AgentModelConfig
from refuto.harness.proxy.budget_tracker import BudgetTracker
from refuto.harness.proxy.model_proxy import ModelProxy
from refuto.harness.proxy.upstream_provider import UpstreamProvider
from refuto.schema.rollout import RolloutBudget
from tests.support.agent_model_server import INPUT_TOKENS, OUTPUT_TOKENS, AgentModelServer, AgentReply
from tests.support.model_server import FAKE_API_KEYS, ScriptedReply, make_sequence_script
from tests.support.rollout_runner import execute_rollout

API_KEY = "fake-key-compatible"
MODEL_CALL_COMMAND = (
    """curl -sS --fail-with-body $OPENAI_BASE_URL/chat/completions -d '{"model": "scripted", "stream": true}'"""
)
EDIT_COMMAND = "sed -i s/Old/New/ index.html"


@pytest.fixture
def model_server(monkeypatch):
    for name, value in {**FAKE_API_KEYS, "REFUTO_COMPATIBLE_API_KEY": API_KEY, "REFUTO_MODEL_BACKOFF": "0.001"}.items():
        monkeypatch.setenv(name, value)
    with AgentModelServer(lambda call: AgentReply("Hello.")) as server:
        yield server


@pytest.fixture
async def proxy_factory(model_server, tmp_path_factory):
    """A function that starts a proxy without a sandbox, and returns an HTTP client and the `BudgetTracker`."""
    async with AsyncExitStack() as stack:

        async def open_proxy(name="compatible:scripted", internet=False, **budget):
            path, tracker = tmp_path_factory.mktemp("proxy") / "socket", BudgetTracker(RolloutBudget(**budget))
            upstream = UpstreamProvider.from_model_config(AgentModelConfig(**model_server.get_matrix_entry(name)))
            proxy = ModelProxy(upstream, tracker, FaultLog(), allow_internet=internet)
            await stack.enter_async_context(proxy.serve_on_socket(path))
            client = aiohttp.ClientSession("http://proxy", connector=aiohttp.UnixConnector(str(path)))
            return await stack.enter_async_context(client), tracker

        yield open_proxy


@pytest.mark.sandbox
async def test_api_key_reaches_provider_and_is_hidden_from_agent(tmp_path, model_server, monkeypatch):
    monkeypatch.setenv("REFUTO_REDACT_SECRETS", "false")  # Redaction would conceal a leak to the agent.
    model_server.script = make_sequence_script(
        ScriptedReply(f"Bad request from {API_KEY}", status=400),
        ScriptedReply(f"Failed for {API_KEY}"),
        AgentReply("Hello."),
    )
    model_calls = "; ".join([MODEL_CALL_COMMAND] * 3)
    result = await execute_rollout(
        tmp_path,
        f"({model_calls}; env; cat /proc/[0-9]*/{{environ,cmdline}}) > seen 2>&1; true",
        models=[model_server.get_matrix_entry()],
    )
    agent_output = (result.output_directory / "seen").read_text()
    assert model_server.calls[0].headers["authorization"] == f"Bearer {API_KEY}"
    assert "Bad request from [hidden]" in agent_output and "OPENAI_API_KEY=not-a-key" in agent_output
    assert "fake-key" not in agent_output
    assert (result.rollout.ending, result.rollout.turns, result.last_message) == ("finished", 1, "Hello.")


@pytest.mark.parametrize(
    ("name", "path", "header"),
    [
        ("anthropic:claude-sonnet-5-6", "/v1/messages", ("x-api-key", "fake-key-ant")),
        ("openai:gpt-6.2-sol", "/v1/responses", ("authorization", "Bearer fake-key-oai")),
        (
            "google:gemini-3.8-flash",
            "/v1beta/models/gemini-3.8-flash:streamGenerateContent",
            ("x-goog-api-key", "fake-key-goo"),
        ),
    ],
)
async def test_proxy_sets_provider_auth_header_and_calculates_cost(model_server, proxy_factory, name, path, header):
    client, tracker = await proxy_factory(name)
    request_data = {"authorization": "Bearer mine", "anthropic-beta": "b", "openai-project": "other"}
    await (await client.post(path, json={"model": name.partition(":")[2]}, headers=request_data)).read()
    [call], usage = model_server.calls, tracker.recorder.usage
    assert call.path == path and header in call.headers.items()
    assert call.headers["anthropic-beta"] == "b" and not {"Bearer mine", "other"} & set(call.headers.values())
    assert (usage.input_tokens, usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS) and 0 < usage.cost_usd < 0.01


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/responses", '{"model": "gpt-6.3-astra"}'),
        ("POST", "/v1/responses", '{"model": "gpt-6-luna", "model": "gpt-6.3-astra"}'),
        ("POST", "/v1/responses", "[]"),
        ("POST", "/v1/responses", "not JSON"),
        ("POST", "/v1/messages", '{"model": "gpt-6-luna"}'),
        ("POST", "/v1/files", '{"model": "gpt-6-luna"}'),
        ("GET", "/v1/responses", '{"model": "gpt-6-luna"}'),
    ],
)
async def test_proxy_rejects_other_models_paths_and_methods(model_server, proxy_factory, method, path, body):
    client, _ = await proxy_factory("openai:gpt-6-luna")
    assert (await client.request(method, path, data=body)).status in (403, 405)
    assert model_server.calls == []


@pytest.mark.parametrize(
    ("internet", "expected_tool_types"), [(True, ["function", "web_search"]), (False, ["function"])]
)
async def test_proxy_removes_other_model_and_disallowed_internet_tools(
    model_server, proxy_factory, internet, expected_tool_types
):
    client, _ = await proxy_factory(internet=internet)
    tools = [{"type": "function", "name": "web_search"}, {"type": "web_search"}, {"type": "advisor", "model": "larger"}]
    body = {"model": "scripted", "models": ["larger"], "tools": tools, "input": [{"tools": tools}]}
    await (await client.post("/v1/responses", json=body)).read()
    request_data = model_server.calls[0].body
    assert [tool["type"] for tool in request_data["tools"]] == expected_tool_types
    assert request_data["input"] == [{"tools": request_data["tools"]}] and "models" not in request_data


async def test_proxy_streams_reply_before_it_completes(model_server, proxy_factory):
    resume_event = threading.Event()
    model_server.script = lambda call: AgentReply("Hello.", resume_event=resume_event)
    client, tracker = await proxy_factory()
    response = await client.post("/v1/chat/completions", json={"model": "scripted", "stream": True})
    assert b"Hel" in await response.content.readline() and tracker.recorder.turns == []
    resume_event.set()
    assert b"[DONE]" in await response.read()
    assert model_server.calls[0].body["stream_options"] == {"include_usage": True}


async def test_concurrent_calls_cannot_exceed_turn_budget(model_server, proxy_factory):
    client, tracker = await proxy_factory(turns=3)
    responses = await asyncio.gather(
        *(client.post("/v1/chat/completions", json={"model": "scripted"}) for _ in range(8))
    )
    assert sorted(response.status for response in responses) == [200] * 3 + [403] * 5
    assert (len(model_server.calls), tracker.stop_reason) == (3, ("out_of_turns", None))


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("budget", "ending", "turns"), [({"turns": 3}, "out_of_turns", 3), ({"cost_usd": 0.002}, "out_of_money", 2)]
)
async def test_exhausted_budget_stops_agent_and_keeps_output(
    tmp_path, model_server, monkeypatch, budget, ending, turns
):
    monkeypatch.setenv("REFUTO_MODEL_PRICES", json.dumps({"scripted": [1, 10]}))
    result = await execute_rollout(
        tmp_path,
        f"{EDIT_COMMAND}; for i in $(seq 9); do {MODEL_CALL_COMMAND}; done; sleep 60",
        models=[model_server.get_matrix_entry()],
        budget=budget,
    )
    assert (result.rollout.ending, result.rollout.turns, len(model_server.calls)) == (ending, turns, turns)
    assert (
        result.rollout.usage.cost_usd == result.trajectory.final_metrics.total_cost_usd == pytest.approx(turns * 0.0015)
    )
    assert "New" in (result.output_directory / "index.html").read_text()


@pytest.mark.sandbox
async def test_transient_failures_are_retried_outside_time_budget(tmp_path, model_server):
    model_server.script = make_sequence_script(
        ScriptedReply(status=500), ScriptedReply(status=429, headers={"Retry-After": 5}), AgentReply("Hello.")
    )
    result = await execute_rollout(
        tmp_path, MODEL_CALL_COMMAND, models=[model_server.get_matrix_entry()], budget={"seconds": 4, "turns": 1}
    )
    assert (result.rollout.ending, result.rollout.turns, result.triggered_faults) == (
        "finished",
        1,
        ["failure", "failure"],
    )


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (make_sequence_script(ScriptedReply("Wrong key", status=401)), "HTTP 401"),
        (make_sequence_script(AgentReply("Hello."), ScriptedReply(status=500)), "HTTP 500"),
        (
            make_sequence_script(AgentReply("Hello."), ScriptedReply("Your credit balance is too low", status=400)),
            "credit balance",
        ),
        (make_sequence_script(AgentReply("Hello."), AgentReply("Hello.", truncated=True)), "broke off"),
    ],
    ids=["unauthorized", "server_error", "insufficient_credit", "truncated_stream"],
)
async def test_provider_failure_ends_as_error_without_output(tmp_path, model_server, script, cause):
    model_server.script = script
    result = await execute_rollout(
        tmp_path,
        f"{EDIT_COMMAND}; {MODEL_CALL_COMMAND}; {MODEL_CALL_COMMAND}; true",
        models=[model_server.get_matrix_entry()],
    )
    assert (result.rollout.ending, result.files) == ("error", [])
    assert cause in result.rollout.detail


@pytest.mark.sandbox
async def test_repeated_truncated_replies_end_as_error(tmp_path, model_server):
    model_server.script = lambda call: AgentReply("Hello.", truncated=True)
    result = await execute_rollout(
        tmp_path,
        f"for i in $(seq 20); do {MODEL_CALL_COMMAND}; done; sleep 60",
        models=[model_server.get_matrix_entry()],
    )
    assert (result.rollout.ending, result.rollout.turns, len(model_server.calls)) == ("error", 0, 5)


async def test_unresponsive_provider_ends_as_error_not_timeout():
    tracker = BudgetTracker(RolloutBudget(seconds=0.05))
    with tracker.track_call():
        await tracker.wait_until_stopped()
    assert tracker.stop_reason[0] == "error"


@pytest.mark.sandbox
@pytest.mark.parametrize("status", [400, 200])
async def test_context_overflow_ends_as_crashed(tmp_path, model_server, status):
    model_server.script = make_sequence_script(
        AgentReply("Hello."), ScriptedReply("prompt is too long: 250000 tokens", status=status)
    )
    result = await execute_rollout(
        tmp_path, f"{MODEL_CALL_COMMAND}; {MODEL_CALL_COMMAND}; false", models=[model_server.get_matrix_entry()]
    )
    assert (result.rollout.ending, result.files) == ("crashed", ["index.html"])


@pytest.mark.sandbox
async def test_missing_key_or_price_raises_before_rollout(tmp_path, model_server, monkeypatch):
    with pytest.raises(InputError, match="Set OTHER_KEY"):
        await execute_rollout(
            tmp_path, MODEL_CALL_COMMAND, models=[{**model_server.get_matrix_entry(), "key_env": "OTHER_KEY"}]
        )
    with pytest.raises(InputError, match="no known price"):
        await execute_rollout(
            tmp_path, MODEL_CALL_COMMAND, models=[model_server.get_matrix_entry()], budget={"cost_usd": 1}
        )
    monkeypatch.setenv("OTHER_KEY", "fake-other")
    await execute_rollout(
        tmp_path, MODEL_CALL_COMMAND, models=[{**model_server.get_matrix_entry(), "key_env": "OTHER_KEY"}]
    )
    assert [call.headers["authorization"] for call in model_server.calls] == ["Bearer fake-other"]


@pytest.mark.parametrize("version", ["v1", "v1beta"])
async def test_gemini_call_to_either_api_version_is_forwarded_to_v1beta(model_server, proxy_factory, version):
    client, tracker = await proxy_factory("google:gemini-flash-latest")
    await (await client.post(f"/{version}/models/gemini-flash-latest:streamGenerateContent?alt=sse", json={})).read()
    assert [call.path for call in model_server.calls] == [
        "/v1beta/models/gemini-flash-latest:streamGenerateContent?alt=sse"
    ]
    assert len(tracker.recorder.turns) == 1


async def test_stalled_stream_is_closed_after_idle_timeout(model_server, proxy_factory, monkeypatch):
    monkeypatch.setenv("REFUTO_MODEL_IDLE_TIMEOUT", "0.2")
    resume_event = threading.Event()
    model_server.script = lambda call: AgentReply("Hello.", resume_event=resume_event)
    client, tracker = await proxy_factory()
    body = await (await client.post("/v1/chat/completions", json={"model": "scripted", "stream": True})).read()
    resume_event.set()
    assert b"Hel" in body and b"[DONE]" not in body
    assert "REFUTO_MODEL_IDLE_TIMEOUT" in tracker.provider_error


@pytest.mark.parametrize("status", [400, 413, 500])
async def test_context_overflow_is_returned_to_agent_without_retry(model_server, proxy_factory, status):
    model_server.script = lambda call: ScriptedReply("the prompt is longer than the context length", status=status)
    client, tracker = await proxy_factory()
    response = await client.post("/v1/chat/completions", json={"model": "scripted"})
    assert (response.status, len(model_server.calls), tracker.provider_error) == (status, 1, None)
