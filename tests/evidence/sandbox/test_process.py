import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from refuto.errors import MissingToolError, SandboxError
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, find_toolchain, run_in_sandbox, start_in_sandbox

pytestmark = pytest.mark.sandbox

PYTHON = find_toolchain("python")


def run_shell(script, **options):
    return run_in_sandbox(Sandbox(**options), ["sh", "-c", script])


def run_python(code, **options):
    return run_in_sandbox(Sandbox(tools=[PYTHON], **options), [str(PYTHON.program), "-c", code])


async def test_run_passes_stdin_and_returns_status_and_output():
    result = await run_in_sandbox(Sandbox(), ["sh", "-c", "cat; echo err >&2; exit 3"], stdin=b"input")
    assert (result.status, result.stdout, result.stderr, result.ok) == (3, "input", "err\n", False)
    assert (await run_in_sandbox(Sandbox(), ["sh", "-c", "echo a; echo b >&2"], merge_stderr=True)).stdout == "a\nb\n"
    assert (await run_in_sandbox(Sandbox(), ["no-such-program"])).status == 127


async def test_host_files_and_environment_are_not_visible(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret-value")
    (tmp_path / "secret").write_text("secret-value")
    result = await run_shell(f"env; cat /proc/[0-9]*/environ {tmp_path}/secret; ls {Path.cwd()}; id -un")
    assert "secret-value" not in result.stdout
    assert result.stderr.count("No such file") == 2
    assert result.stdout.endswith("user\n")


async def test_only_writable_binds_can_be_modified(tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    binds = [BindMount(tmp_path / "in", "/in"), BindMount(tmp_path / "out", "/out", writable=True)]
    result = await run_shell("touch /in/a /out/a /a /tmp/a ~/a", binds=binds)
    assert result.stderr.count("Read-only") == 2
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*")] == ["out/a"]


async def test_host_loopback_is_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = await run_python(f"import socket; socket.create_connection({server.getsockname()})")
    assert "ConnectionRefusedError" in result.stderr


async def test_bridge_forwards_port_to_unix_socket(tmp_path):
    async def send_uppercase(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    code = "import socket; s = socket.create_connection(('localhost', 8100)); s.send(b'hi'); s.shutdown(1)"
    async with await asyncio.start_unix_server(send_uppercase, tmp_path / "s"):
        result = await run_python(f"{code}; print(s.recv(9))", bridges={8100: tmp_path / "s"})
    assert result.stdout == "b'HI'\n"


async def test_host_connects_to_server_in_sandbox():
    code = "import socket; s = socket.create_server(('127.0.0.1', 3000)); print(flush=True); s.accept()[0].send(b'in')"
    async with start_in_sandbox(
        Sandbox(), [str(PYTHON.program), "-c", f"{code}; import time; time.sleep(60)"], allow_connect=True
    ) as process:
        while process.is_running and not process.stdout:
            await asyncio.sleep(0.01)
        with await process.connect(3000) as connection:
            assert await asyncio.get_running_loop().sock_recv(connection, 9) == b"in"
        with pytest.raises(ConnectionRefusedError):
            await process.connect(3001)
    assert not process.is_running


@pytest.mark.parametrize(
    ("expected_limit", "limits", "script"),
    [
        ("time", SandboxLimits(timeout_seconds=0.1), "sleep 60"),
        ("processes", SandboxLimits(processes=10), "for i in $(seq 20); do sleep 60 & done; wait"),
        ("disk", SandboxLimits(disk_mb=2), "for i in 1 2 3; do head -c 1000000 /dev/zero > /out/$i; done; sleep 60"),
        ("memory", SandboxLimits(memory_mb=30), "(head -c 60000000 /dev/zero; sleep 60) | tail"),
    ],
)
async def test_exceeding_limit_kills_command(tmp_path, expected_limit, limits, script):
    result = await run_shell(script, limits=limits, binds=[BindMount(tmp_path, "/out", writable=True)])
    assert (result.exceeded_limit, result.ok) == (expected_limit, False)


async def test_long_output_is_truncated_in_middle():
    result = await run_shell("seq 100000", limits=SandboxLimits(output_bytes=100))
    assert result.stdout.startswith("1\n2\n") and result.stdout.endswith("99999\n100000\n")
    assert "bytes left out" in result.stdout and len(result.stdout) < 140


async def test_background_processes_are_killed_when_command_exits():
    assert (await run_shell("setsid sleep 600 & echo done")).stdout == "done\n"


async def test_stop_immediately_after_start_kills_command():
    async with start_in_sandbox(Sandbox(), ["sleep", "600"]) as process:
        pass
    assert (await process.wait()).status == 137


def test_sandbox_is_killed_when_parent_process_exits(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    code = (
        "import asyncio, pathlib; from refuto.evidence.sandbox import *;"
        f"sandbox = Sandbox([BindMount(pathlib.Path('{tmp_path}'), '/out', True)]);"
        "asyncio.run(run_in_sandbox(sandbox, ['sh', '-c', 'sleep 900 > /out/fifo']))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as parent, (tmp_path / "fifo").open() as fifo:
        parent.kill()
        assert fifo.read() == ""  # The read returns only after the writing process has exited.


async def test_toolchain_under_home_directory_exposes_only_program_directories(tmp_path, monkeypatch):
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/token").write_text("secret-value")
    (tmp_path / ".local/bin/greet").write_text(f"#!/bin/sh\nls {tmp_path}/.local")
    (tmp_path / ".local/bin/greet").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/.local/bin", prepend=":")
    assert (await run_in_sandbox(Sandbox(tools=[find_toolchain("greet")]), ["greet"])).stdout == "bin\n"


async def test_setup_failure_raises_sandbox_error(tmp_path):
    for bridges in ({}, {8100: tmp_path}):
        with pytest.raises(SandboxError, match="missing"):
            await run_shell("true", binds=[BindMount(tmp_path / "missing", "/in")], bridges=bridges)


async def test_missing_or_failing_bubblewrap_raises_with_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingToolError, match="apt install bubblewrap"):
        await run_shell("true")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permissions >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(MissingToolError, match=r"No permissions.*user namespaces"):
        await run_shell("true")
