"""Tests for deleting runs and unreferenced blobs, on SQLite and PostgreSQL."""

import asyncio
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import func, select

from refuto.api import PruneRequest
from refuto.archive import Archive
from refuto.archive.review_tables import labels, review_items
from refuto.archive.run_tables import metadata
from refuto.errors import ArchiveError, InputError
from refuto.schema.evidence import EvidenceStore
from refuto.service import archive_pruning
from refuto.service.errors import ConflictError
from refuto.settings import Settings
from refuto.utilities.temporary_directories import register_process
from tests.support.file_trees import write_tree
from tests.support.run_factory import make_run
from tests.support.s3_server import S3Server

pytestmark = pytest.mark.slow

PRUNE_ALL_RUNS = PruneRequest(older_than_days=0)


@pytest.fixture(autouse=True)
def temporary_root(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def archive(empty_database_settings):
    with closing(Archive(empty_database_settings)) as archive:
        yield archive


async def store_run(archive, directory, text, verdicts="P", **fields):
    """Archive a run that references a blob directly, one through its tree, and one through its transcript."""
    write_tree(directory / text, {"index.html": f"file {text}"})
    async with archive.pin_blobs():
        evidence = EvidenceStore().add_evidence("page", "A page", f"page {text}")
        _, image_hash = archive.blobs.put_all([f"page {text}".encode(), f"image {text}".encode()])
        transcript = archive.blobs.put_bytes(json.dumps({"parts": [{"sha256": image_hash}]}).encode())
        tree = archive.blobs.put_tree(directory / text)
        fields |= {"evidence": (evidence,), "transcript": transcript, "created_at": "2020-01-01T00:00:00Z"}
        return archive.save_run(make_run("task", verdicts, tree=tree, **fields))


async def store_garbage(archive, content):
    async with archive.pin_blobs():
        return archive.blobs.put_bytes(content)


def prune(archive, directory, request=None):
    time.sleep(0.005)  # A pin that is released in the same millisecond as a search starts still counts.
    return archive_pruning.prune_archive(archive, directory, request or PruneRequest())


def add_label(archive, run):
    with archive.engine.begin() as connection:
        item_id = connection.scalar(select(review_items.c.id).filter_by(submission_id=run.job.submission_id))
        values = {"reviewer": "a", "label": "FAIL", "note": "", "final": False, "created_at": 0}
        connection.execute(labels.insert().values(item=item_id, run=run.id, **values))


async def check_only_unreferenced_blobs_are_deleted(archive, directory):
    await store_run(archive, directory, "kept")
    kept_blobs = archive.blobs.list_blob_sizes()
    deleted_run = await store_run(archive, directory, "deleted")
    archive_pruning.delete_run(archive, deleted_run.id)
    planned = prune(archive, directory, PruneRequest(dry_run=True))
    assert (len(kept_blobs), len(archive.blobs.list_blob_sizes()), planned.blobs) == (5, 10, 5)
    assert prune(archive, directory) == planned
    assert archive.blobs.list_blob_sizes() == kept_blobs


async def test_only_unreferenced_blobs_are_deleted(archive, tmp_path):
    await check_only_unreferenced_blobs_are_deleted(archive, tmp_path)


@pytest.mark.service
async def test_only_unreferenced_blobs_are_deleted_on_s3(tmp_path, monkeypatch):
    with S3Server(monkeypatch) as s3, closing(Archive(Settings(store=tmp_path, blob_url=s3.blob_url))) as archive:
        await check_only_unreferenced_blobs_are_deleted(archive, tmp_path)


async def test_reviewed_run_is_deleted_only_with_its_submission(archive, tmp_path):
    disputed = make_run("task", "F").criteria[0].model_copy(update={"disputes": ("overturned",)})
    first, second, third = [await store_run(archive, tmp_path, "app", criteria=[disputed], batch="b") for _ in range(3)]
    archive_pruning.delete_run(archive, first.id)
    with archive.engine.connect() as connection:
        assert connection.scalars(select(review_items.c.run)).all() == [third.id]
    add_label(archive, third)
    with pytest.raises(ConflictError, match="whole submission"):
        archive_pruning.delete_run(archive, third.id)
    summary = prune(archive, tmp_path, PRUNE_ALL_RUNS)
    assert (summary.runs, summary.kept_runs, summary.blobs, archive.find_run(second.id)) == (1, 1, 0, None)

    assert archive_pruning.delete_submission(archive, third.job.submission_id) == [third.id]
    assert prune(archive, tmp_path).blobs == 5
    with archive.engine.connect() as connection:
        tables = {
            table.name for table in metadata.sorted_tables if connection.scalar(select(func.count()).select_from(table))
        }
    assert tables == {"blob_pins", "database_identity"}


async def test_runs_are_pruned_only_by_age(archive, tmp_path):
    old_run = await store_run(archive, tmp_path, "old", owner="ann")
    await store_run(archive, tmp_path, "other", owner="bob")
    with pytest.raises(InputError, match="needs an age"):
        prune(archive, tmp_path, PruneRequest(owner="ann"))
    assert prune(archive, tmp_path, PruneRequest(older_than_days=36_500)).runs == 0
    planned = prune(archive, tmp_path, PruneRequest(older_than_days=30, owner="ann", dry_run=True))
    assert (planned.runs, planned.blobs, archive.find_run(old_run.id)) == (1, 5, old_run)
    assert prune(archive, tmp_path, PruneRequest(older_than_days=30, owner="ann")) == planned


async def test_blobs_of_running_command_and_saved_rollout_are_kept(archive, empty_database_settings, tmp_path):
    write_tree(tmp_path, {"output/a.txt": "delivered"})
    with closing(Archive(empty_database_settings)) as command_archive:
        command_archive.blobs.put_bytes(b"not judged yet")
        tree = command_archive.blobs.put_tree(tmp_path / "output")
        assert prune(archive, tmp_path).blobs == 0
        write_tree(tmp_path, {"rollouts/made/key": json.dumps({"tree": tree})})
    assert (prune(archive, tmp_path).blobs, len(archive.blobs.list_blob_sizes())) == (1, 2)


async def test_garbage_that_is_uploaded_again_during_the_search_is_kept(archive, tmp_path, monkeypatch):
    archive_pruning.delete_run(archive, (await store_run(archive, tmp_path, "app")).id)
    delete_unpinned_blobs = archive.blobs.delete_unpinned_blobs

    def upload_then_delete(*args, **kwargs):
        asyncio.run(store_run(archive, tmp_path, "app"))
        return delete_unpinned_blobs(*args, **kwargs)

    monkeypatch.setattr(archive.blobs, "delete_unpinned_blobs", upload_then_delete)
    assert (await asyncio.to_thread(prune, archive, tmp_path)).blobs == 0


def test_concurrent_pruning_deletes_no_referenced_blob(archive, tmp_path):
    def upload_and_delete_runs(index):
        for iteration in range(8):
            run = asyncio.run(store_run(archive, tmp_path / str(index), f"app{iteration % 2}", owner=str(index)))
            archive.blobs.restore_tree(run.job.submission.tree, tmp_path / f"restored{index}")
            archive.load_evidence_store(run)
            archive_pruning.delete_run(archive, run.id)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(upload_and_delete_runs, index) for index in range(2)]
        while not all(future.done() for future in futures):
            prune(archive, tmp_path)
        for future in futures:
            future.result()
    prune(archive, tmp_path)
    assert archive.blobs.list_blob_sizes() == {}


async def test_rejected_upload_deletes_only_blobs_that_it_alone_wrote(archive):
    existing_hash = await store_garbage(archive, b"existing")
    with pytest.raises(InputError):
        async with archive.pin_blobs():
            archive.blobs.put_all([b"existing", b"own", b"shared"])
            shared_hash = await store_garbage(archive, b"shared")
            raise InputError("The upload is invalid.")
    assert archive.blobs.list_blob_sizes().keys() == {existing_hash, shared_hash}


@pytest.mark.parametrize("has_marker", [True, False])
async def test_blob_store_of_another_database_is_not_pruned(tmp_path, has_marker):
    with closing(Archive(Settings(store=tmp_path, database_url=f"sqlite:///{tmp_path}/other.db"))) as other_archive:
        await store_run(other_archive, tmp_path, "app")
        if not has_marker:  # Release 0.1.0 wrote none.
            Path(other_archive.blobs.list_database_markers()[other_archive.database_id]).unlink()
    with closing(Archive(Settings(store=tmp_path))) as archive:
        with pytest.raises(InputError, match="REFUTO_DATABASE_URL"):
            prune(archive, tmp_path)
        assert len(archive.blobs.list_blob_sizes()) == 5


async def test_corrupt_manifest_stops_pruning(tmp_path):
    with closing(Archive(Settings(store=tmp_path))) as archive:
        tree = (await store_run(archive, tmp_path, "app")).job.submission.tree
        (tmp_path / "blobs" / tree[:2] / tree[2:]).write_text("{}")
        with pytest.raises(ArchiveError, match="does not match"):
            prune(archive, tmp_path)
        assert len(archive.blobs.list_blob_sizes()) == 5


def test_only_stale_temporary_paths_are_deleted(tmp_path, temporary_root):
    def set_age(path, days):
        os.utime(path, (time.time() - days * 86_400,) * 2)
        return path

    def create_directory(prefix, days):
        write_tree(path := Path(tempfile.mkdtemp(prefix=prefix)), {"file": "text"})
        return set_age(path, days)

    write_tree(temporary_root, {"refuto-checkout/file": "text"})
    write_tree(tmp_path, {f"blobs/00/{'0' * 62}.1234abcd": "partial"})
    stale_paths = [create_directory(prefix, 9) for prefix in ("refuto-", "refuto-upload-")]
    stale_paths.append(set_age(next(tmp_path.glob("blobs/00/*")), 2))
    kept_paths = [create_directory("other-", 9), create_directory("refuto-", 0.5)]
    kept_paths.append(set_age(temporary_root / "refuto-checkout", 9))
    with closing(Archive(Settings(store=tmp_path))) as archive:
        with register_process():
            set_age(next(temporary_root.glob("*.process")), 5)
            used_directory = create_directory("refuto-", 4)
            assert prune(archive, tmp_path).temporary_paths == 3
            assert [path for path in (*stale_paths, *kept_paths) if path.exists()] == kept_paths
        assert (prune(archive, tmp_path).temporary_paths, used_directory.exists()) == (1, False)
