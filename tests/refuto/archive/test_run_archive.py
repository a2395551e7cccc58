import sqlite3
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from refuto.archive import Archive
from refuto.errors import ArchiveError, InputError, NotFoundError
from refuto.schema.run import Job, Run, StoredSubmission, StoredTask


def make_run(run_id, task="t", submission="s"):
    stored_task = StoredTask(id=task, kind="web", spec="", tree="", rubric_hash="")
    job = Job(id=run_id, task=stored_task, submission=StoredSubmission(name=submission, tree=""))
    return Run(id=run_id, task=task, submission=submission, status="done", created_at=datetime.now(UTC), job=job)


def test_save_run_with_existing_id_keeps_first_run(settings):
    archive = Archive(settings)
    first = archive.save_run(make_run("a", submission="first"))
    assert archive.save_run(make_run("a", submission="second")) == first == Archive(settings).load_run("a")


@pytest.mark.slow
def test_list_runs_and_iter_runs_filter_and_paginate(settings):
    archive = Archive(settings)
    for n in range(450):
        archive.save_run(make_run(f"{n:04}", task="odd" if n % 2 else "even"))
    assert [row.id for row in archive.list_runs(task="odd", before="0007", limit=2)] == ["0005", "0003"]
    assert [run.id for run in archive.iter_runs(task="even")] == [f"{n:04}" for n in range(448, -1, -2)]


def test_resolve_run_accepts_unique_prefix_and_last(settings):
    archive = Archive(settings)
    for run_id in ("abc1", "abd2"):
        archive.save_run(make_run(run_id))
    assert (archive.resolve_run("abc").id, archive.resolve_run("last").id) == ("abc1", "abd2")
    with pytest.raises(InputError, match="Several"):
        archive.resolve_run("ab")
    with pytest.raises(NotFoundError):
        archive.resolve_run("%")


def test_archive_with_newer_schema_raises_archive_error(settings):
    Archive(settings).close()
    with sqlite3.connect(settings.store / "refuto.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ArchiveError, match="newer Refuto"):
        Archive(settings)


@pytest.mark.slow
def test_concurrent_processes_create_same_archive(settings):
    code = "import sys; from refuto.archive import Archive; from refuto.settings import Settings\n"
    code += "Archive(Settings(store=sys.argv[1])).list_runs()"
    processes = [subprocess.Popen([sys.executable, "-c", code, settings.store]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
