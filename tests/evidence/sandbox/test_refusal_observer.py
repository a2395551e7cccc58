import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.evidence.sandbox import Sandbox, find_toolchain, run_in_sandbox
from refuto.evidence.sandbox.refusal_observer import NetworkRefusals, parse_dns_name

CONNECT_SCRIPT = """
import contextlib, socket, struct
listener = socket.create_server(('127.0.0.1', 6001))
client = socket.create_connection(('127.0.0.1', 6001))
accepted = listener.accept()[0]
accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
accepted.close()  # Resets an established connection.
for address in [('127.0.0.1', 6004)] * 3000 + [('127.0.0.1', 6002), ('localhost', 6003), ('Rates.invalid', 80)]:
    with contextlib.suppress(OSError):
        socket.create_connection(address)
with contextlib.suppress(PermissionError):
    print(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
"""


@pytest.mark.sandbox
async def test_lookups_and_refused_connections_to_observed_ports_are_recorded():
    python = find_toolchain("python")
    sandbox = Sandbox(tools=[python], observed_ports=(6000, 6001, 6002, 6003))
    result = await run_in_sandbox(sandbox, [str(python.program), "-c", CONNECT_SCRIPT], merge_stderr=True)
    assert (result.stdout, result.refusals) == ("", NetworkRefusals(("rates.invalid",), frozenset({6002, 6003})))


@given(st.lists(st.from_regex(r"[a-z0-9][a-z0-9_-]{0,20}", fullmatch=True), min_size=1, max_size=4))
def test_dns_name_round_trips(labels):
    question = b"".join(bytes([len(label)]) + label.encode() for label in labels) + b"\0\0\1\0\1"
    assert parse_dns_name(question) == ".".join(labels)


@pytest.mark.parametrize("question", [b"", b"\0", b"\5ab", b"\2a\x1b\0", b"\2\xc3\xa9\0", b"\3a b\0"])
def test_malformed_dns_name_is_ignored(question):
    assert parse_dns_name(question) is None
