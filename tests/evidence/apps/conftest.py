import itertools
from contextlib import aclosing

import pytest

from refuto.evidence.apps import LaunchOptions, prepare_app
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry
from tests.support.file_trees import write_tree
from tests.support.package_registry import serve_registry


@pytest.fixture
async def registry(monkeypatch):
    async with serve_registry(monkeypatch) as registry:
        yield registry


@pytest.fixture
async def app_factory(tmp_path):
    """A function that writes `files` to a new directory and prepares that app, with a per-test cache."""
    app_numbers = itertools.count()
    async with aclosing(ResourceRegistry()) as resources:

        def prepare_files(files, start_command=None, **options):
            app_directory = write_tree(tmp_path / f"app{next(app_numbers)}", files)
            settings = Settings(cache_dir=tmp_path / "cache")
            return prepare_app(app_directory, start_command, settings, resources, LaunchOptions(**options))

        yield prepare_files
