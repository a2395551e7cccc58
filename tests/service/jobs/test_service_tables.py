"""Tests that the migrations create the service's tables."""

from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from refuto.archive import Archive, service_tables
from refuto.settings import Settings


def test_migrations_match_service_table_metadata(database_settings, tmp_path):
    with (
        closing(Archive(Settings(store=tmp_path, **database_settings))) as archive,
        archive.engine.connect() as connection,
    ):
        assert compare_metadata(MigrationContext.configure(connection), service_tables.metadata) == []
