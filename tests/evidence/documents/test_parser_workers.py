import asyncio
import os
import time
from pathlib import Path

import pytest

from refuto.errors import JudgingError
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.parser_workers import MAX_WORKER_COUNT, run_in_worker
from tests.support.document_builders import write_file


@pytest.mark.slow
async def test_worker_crash_or_cpu_timeout_affects_only_that_call(monkeypatch):
    with pytest.raises(UnreadableFileError, match="crashes"):
        await run_in_worker(os.abort)
    monkeypatch.setenv("REFUTO_READ_SECONDS", "0.2")
    with pytest.raises(UnreadableFileError, match=r"limit of 0\.2 s"):
        await run_in_worker(sum, range(10**12))
    assert await run_in_worker(sum, range(4)) == 6


@pytest.mark.slow
async def test_worker_inherits_no_secrets_and_does_not_import_from_working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    monkeypatch.chdir(write_file(tmp_path / "pickle.py", "raise SystemExit(3)").parent)
    with pytest.raises(UnreadableFileError):
        await run_in_worker(os.abort)  # Forces a new worker for the next call.
    assert await asyncio.gather(*(run_in_worker(os.getenv, "SOME_KEY") for _ in range(8))) == [None] * 8


@pytest.mark.slow
async def test_worker_exit_or_unexpected_exception_raises_judging_error():
    with pytest.raises(JudgingError, match="status 3"):
        await run_in_worker(os._exit, 3)
    with pytest.raises(JudgingError, match="ValueError"):
        await run_in_worker(int, "x")


async def test_worker_reads_only_copies_of_the_files_in_its_arguments(tmp_path):
    path, neighbor = write_file(tmp_path / "a.bin", b"x" * 2_500_000), write_file(tmp_path / "secret.txt", "secret")
    assert await run_in_worker(Path.read_bytes, path) == path.read_bytes()
    assert await run_in_worker(os.listdir, tmp_path) == []  # The previous request's copy is deleted.
    assert not await run_in_worker(os.path.exists, str(neighbor))
    assert not await run_in_worker(os.path.exists, __file__)
    await run_in_worker(Path.write_text, neighbor, "changed")
    assert neighbor.read_text() == "secret"


async def test_worker_has_its_own_network_namespace():
    assert await run_in_worker(os.readlink, "/proc/self/ns/net") != str(Path("/proc/self/ns/net").readlink())


@pytest.mark.slow
async def test_reply_that_is_not_plain_data_is_rejected():
    with pytest.raises(JudgingError, match="not plain data"):
        await run_in_worker(Path, "/")
    assert await run_in_worker(sum, range(4)) == 6


@pytest.mark.slow
async def test_file_over_size_limit_is_rejected_without_being_copied(tmp_path):
    with (tmp_path / "sparse.pdf").open("wb") as file:
        file.truncate(50_000_000_000)
    with pytest.raises(UnreadableFileError, match="larger than the limit"):
        await run_in_worker(os.path.getsize, tmp_path / "sparse.pdf")


@pytest.mark.slow
async def test_cancelled_call_frees_its_worker():
    tasks = [asyncio.create_task(run_in_worker(time.sleep, 600)) for _ in range(MAX_WORKER_COUNT)]
    await asyncio.sleep(0.5)
    for task in tasks:
        task.cancel()
    assert await asyncio.wait_for(run_in_worker(sum, range(4)), 60) == 6
