from contextlib import closing

import pytest

from refuto.archive import Archive
from refuto.archive.review_queries import ReviewSettings
from refuto.archive.run_tables import metadata
from refuto.settings import Settings


@pytest.fixture(scope="module")
def module_archive(tmp_path_factory, database_settings):
    with closing(Archive(Settings(store=tmp_path_factory.mktemp("store"), **database_settings))) as archive:
        yield archive


@pytest.fixture
def archive(module_archive, monkeypatch):
    """An empty archive on SQLite or PostgreSQL, in which no criterion is sampled for review."""
    monkeypatch.setattr("refuto.archive.review_queries.get_review_settings", lambda: ReviewSettings(review_sample=0))
    with module_archive.engine.begin() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    return module_archive
