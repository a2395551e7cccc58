"""Finds and deletes the blobs that nothing references. It is safe beside concurrent uploads and judging."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from sqlalchemy import select

from refuto.archive.blob_pins import delete_expired_pins
from refuto.archive.database import get_database_time, open_snapshot
from refuto.archive.run_archive import Archive
from refuto.archive.run_tables import runs
from refuto.archive.service_tables import jobs, registered_tasks
from refuto.errors import InputError

# Any hash in a document counts as a reference, so a new field cannot lose its blobs.
_HASH_PATTERN = re.compile(r'"([0-9a-f]{64})"')
_CONTAINER_PATTERN = re.compile(r'"(?:tree|transcript)": ?"([0-9a-f]{64})"')
"""Matches a reference to a blob that references other blobs."""
_ROWS_PER_FETCH = 50


def collect_unreferenced_blobs(
    archive: Archive,
    read_other_documents: Callable[[], Iterable[str]] = tuple,
    *,
    is_dry_run: bool = False,
    ignored_run_ids: Iterable[str] = (),
) -> dict[str, int]:
    """Delete the blobs that no run, job or registered task references, and return their sizes in bytes by hash.

    Args:
        archive: The archive.
        read_other_documents: Returns the JSON documents outside the database whose references also count.
        is_dry_run: Only return the blobs that would be deleted.
        ignored_run_ids: The runs that a dry run would have deleted.

    Raises:
        InputError: The blob store may also belong to another database.
    """
    # The order matters: a reference that the snapshot lacks was either pinned after `start_time`, or copied from one
    # that the snapshot has.
    with archive.engine.begin() as connection:
        delete_expired_pins(connection)
        start_time = connection.execute(select(get_database_time(connection))).scalar_one()
    sizes = archive.blobs.list_blob_sizes()
    documents = chain(read_other_documents(), _read_documents(archive, set(ignored_run_ids)))
    referenced_hashes = _find_referenced_hashes(archive, documents, sizes)
    if not (unreferenced_hashes := sizes.keys() - referenced_hashes):
        return {}
    _check_blob_store_ownership(archive, has_references=len(unreferenced_hashes) < len(sizes))
    deleted_hashes = archive.blobs.delete_unpinned_blobs(unreferenced_hashes, start_time, is_dry_run=is_dry_run)
    return {sha256: sizes[sha256] for sha256 in deleted_hashes}


def _read_documents(archive: Archive, ignored_run_ids: set[str]) -> Iterator[str]:
    with open_snapshot(archive.engine) as connection:
        yield from connection.scalars(select(registered_tasks.c.stored))
        for query in (select(jobs.c.id, jobs.c.job), select(runs.c.id, runs.c.record)):
            rows = connection.execute(query.execution_options(yield_per=_ROWS_PER_FETCH))
            yield from (document for run_id, document in rows if run_id not in ignored_run_ids)


def _find_referenced_hashes(archive: Archive, documents: Iterable[str], sizes: Mapping[str, int]) -> set[str]:
    referenced_hashes, container_hashes = set(), set()
    for document in documents:
        referenced_hashes.update(_HASH_PATTERN.findall(document))
        container_hashes.update(_CONTAINER_PATTERN.findall(document))
    for sha256 in container_hashes & sizes.keys():
        referenced_hashes.update(_HASH_PATTERN.findall(archive.blobs.get_bytes(sha256).decode(errors="replace")))
    return referenced_hashes


def _check_blob_store_ownership(archive: Archive, *, has_references: bool) -> None:
    """Refuse a blob store that another database uses, as it would in a shell without REFUTO_DATABASE_URL."""
    marker_paths = archive.blobs.list_database_markers()
    is_marked = marker_paths.pop(archive.database_id, None)
    if marker_paths:
        raise InputError(
            "No blob was deleted, because another database also uses this blob store. Check REFUTO_DATABASE_URL. "
            f"If that database no longer exists, delete {', '.join(marker_paths.values())}."
        )
    if not (is_marked or has_references):
        raise InputError(
            "No blob was deleted, because this database has never used this blob store. Check REFUTO_DATABASE_URL."
        )
