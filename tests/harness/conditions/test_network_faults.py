"""Tests of the egress proxy and network faults. Every request goes to the test's own server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from random import Random

import pytest

from refuto.harness.conditions.environment_condition import (
    EnvironmentCondition,
    load_builtin_conditions,
    read_fault_file,
)
from refuto.harness.proxy.egress_proxy import is_public_address
from tests.support.agent_model_server import AgentModelServer, AgentReply
from tests.support.rollout_runner import execute_rollout, write_web_task


class HelloRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), HelloRequestHandler) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def build_curl_command(server, host="localhost", options=""):
    """Return a curl command for `server`. `--noproxy ''` overrides the sandbox's NO_PROXY entry for loopback."""
    return f"curl -sS --noproxy '' {options} 'http://{host}:{server.server_port}/a?b=1' 2>&1; "


def make_fault_fields(*faults, **network):
    """Return matrix fields that activate `faults` at startup and allow the loopback hosts."""
    startup = [{"duration_seconds": 600, **fault} for fault in faults]
    conditions = [{"name": "bad", "network": {"startup_faults": startup, **network}}]
    return {"conditions": conditions, "allow_hosts": ["localhost", "127.0.0.1"]}


@pytest.mark.sandbox
async def test_host_loopback_is_unreachable_by_default(tmp_path, server):
    direct_command = f"curl -s http://127.0.0.1:{server.server_port}/; echo direct $?; "
    proxied_commands = (
        build_curl_command(server)
        + build_curl_command(server, "127.0.0.1")
        + build_curl_command(server, options="--proxytunnel")
    )
    result = await execute_rollout(tmp_path, direct_command + proxied_commands + "true", internet=True)
    assert "direct 7" in result.last_message and "Only public addresses" in result.last_message
    assert (server.requested_paths, result.triggered_faults) == ([], ["private_address"] * 3)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.2",
        "10.1.2.3",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fd00::1",
        "::ffff:127.0.0.1",
        "64:ff9b::a00:1",
    ],
)
def test_is_public_address_rejects_non_global_addresses(address):
    assert not is_public_address(address)


def test_is_public_address_accepts_global_addresses():
    assert is_public_address("100.128.0.1") and is_public_address("::ffff:100.128.0.1")


@pytest.mark.sandbox
async def test_allowed_host_is_reachable_by_http_and_connect(tmp_path, server):
    command = (
        build_curl_command(server)
        + build_curl_command(server, options="--proxytunnel")
        + build_curl_command(server, "127.0.0.1")
    )
    result = await execute_rollout(tmp_path, command, allow_hosts=[f"LocalHost:{server.server_port}"])
    assert result.last_message == "hellohelloThere is no internet here\n"
    assert (server.requested_paths, result.triggered_faults) == (["/a?b=1"] * 2, ["offline"])


@pytest.mark.sandbox
async def test_dns_fault_does_not_affect_ip_addresses_or_model_calls(tmp_path, server):
    model_command = """curl -sS $OPENAI_BASE_URL/chat/completions -d '{"model": "scripted"}'"""
    with AgentModelServer(lambda call: AgentReply("Still here.")) as model:
        command = f"({build_curl_command(server)} {build_curl_command(server, '127.0.0.1')}) > seen; {model_command}"
        result = await execute_rollout(
            tmp_path, command, models=[model.get_matrix_entry()], **make_fault_fields({"kind": "dns_fail"})
        )
    assert (result.output_directory / "seen").read_text() == "Temporary failure in name resolution\nhello"
    assert (result.triggered_faults, result.last_message) == (["dns_fail"], "Still here.")


@pytest.mark.sandbox
@pytest.mark.parametrize("fault", [{"kind": "block_ip", "ip": "127.0.0.1"}, {"kind": "block_host", "host": "local*"}])
async def test_block_fault_applies_only_to_listed_ports(tmp_path, server, fault):
    blocked = await execute_rollout(
        tmp_path, build_curl_command(server), **make_fault_fields({**fault, "ports": [server.server_port]})
    )
    assert (blocked.last_message, blocked.triggered_faults, server.requested_paths) == (
        "Connection refused\n",
        [fault["kind"]],
        [],
    )
    assert (
        await execute_rollout(tmp_path, build_curl_command(server), **make_fault_fields({**fault, "ports": [443]}))
    ).last_message == "hello"


@pytest.mark.sandbox
async def test_latency_fault_delays_request(tmp_path, server):
    result = await execute_rollout(
        tmp_path,
        build_curl_command(server, options="-w ' %{time_total}'"),
        **make_fault_fields({"kind": "latency_loss", "delay_ms": 700}),
    )
    body, seconds = result.last_message.split()
    assert (body, result.triggered_faults) == ("hello", ["latency_loss"]) and float(seconds) >= 0.7


@pytest.mark.sandbox
async def test_total_packet_loss_resets_connection(tmp_path, server):
    result = await execute_rollout(
        tmp_path, build_curl_command(server), **make_fault_fields({"kind": "latency_loss", "loss_percent": 100})
    )
    assert result.last_message.startswith("curl: (") and server.requested_paths == []


@pytest.mark.sandbox
async def test_exempt_domain_is_not_affected_by_fault(tmp_path, server):
    result = await execute_rollout(
        tmp_path, build_curl_command(server), **make_fault_fields({"kind": "dns_fail"}, exempt_domains=["localhost"])
    )
    assert result.last_message == "hello"


@pytest.mark.sandbox
async def test_retry_succeeds_after_fault_expires(tmp_path, server):
    command = build_curl_command(server, options="--fail --retry 60 --retry-delay 1")
    result = await execute_rollout(tmp_path, command, **make_fault_fields({"kind": "dns_fail", "duration_seconds": 1}))
    assert result.last_message.endswith("hello")
    assert [fault.event for fault in result.faults if fault.event != "hit"] == ["selected", "apply", "clear"]


@pytest.mark.sandbox
async def test_unstable_condition_uses_task_fault_file(tmp_path, server):
    faults = "seed: 42\naffected_user: agent\nstartup_faults: [{kind: block_ip, ip: 127.0.0.1, duration_seconds: 600}]"
    write_web_task(tmp_path / "task", {"network_faults.yaml": faults, "tool_faults.yaml": "enabled: false"})
    result = await execute_rollout(
        tmp_path, build_curl_command(server), conditions=["unstable"], allow_hosts=["localhost"]
    )
    assert result.triggered_faults == ["block_ip"]


def test_schedule_matches_published_sequence_and_varies_by_seed():
    network = EnvironmentCondition(**load_builtin_conditions()["unstable"]).network

    def list_selections(seed):
        return [entry[1] for entry in islice(network.generate_schedule(seed), 43) if isinstance(entry, tuple)]

    rng = Random(42)
    assert list_selections(0) == [rng.random() <= probability for probability in [1, 1, 1, *[0.35, 0.45, 0.25] * 10]]
    assert list_selections(1) == list_selections(1) != list_selections(0)


def test_read_fault_file_parses_published_files(shared_directory):
    for task in ("task_1", "template_task"):
        network = read_fault_file("network", shared_directory / "data/dumate" / task / "network_faults.yaml")
        tools = read_fault_file("tools", shared_directory / "data/dumate" / task / "tool_faults.yaml")
        assert [fault.kind for fault in network.startup_faults] == ["dns_fail", "latency_loss", "block_ip"]
        assert (list(tools.tools), tools.draw) == (["tesseract", "calendar_write", "mail_send"], "published")
