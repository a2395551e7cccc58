"""Tests for listing batches, on SQLite and PostgreSQL."""

from contextlib import closing

import pytest

from refuto.archive import Archive
from refuto.service.auth_tokens import Caller
from refuto.service.jobs.run_queries import RunQueryService
from tests.support.run_factory import make_run

pytestmark = pytest.mark.slow

ADMIN, SUBMITTER = Caller("1", "admin", "admin"), Caller("2", "ann", "submitter")


def test_batch_pages_list_each_batch_once(empty_database_settings):
    with closing(Archive(empty_database_settings)) as archive:
        for batch_id in "abc":
            archive.save_run(make_run("task", "P", batch=f"batch:{batch_id}", created_at="2027-01-01T00:00:00.1Z"))
        run_queries = RunQueryService(archive)
        first_page = run_queries.list_batches(ADMIN, None, 2)
        second_page = run_queries.list_batches(ADMIN, first_page.next, 2)
        assert [batch.id for batch in first_page.items + second_page.items] == ["batch:c", "batch:b", "batch:a"]
        assert (second_page.next, run_queries.list_batches(SUBMITTER, None, 2).items) == (None, [])
