from contextlib import contextmanager, nullcontext

import pytest
from sqlalchemy import NullPool, create_engine

from refuto.archive.database import get_database_url
from refuto.settings import Settings
from tests.support.model_server import ModelServer
from tests.support.open_ended_task import AskModelScript, make_task_files
from tests.support.postgres_cluster import start_postgres
from tests.support.service_process import ServiceProcess


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def database_settings(request):
    """The settings that select SQLite or a temporary PostgreSQL cluster."""
    with start_postgres() if request.param == "postgres" else nullcontext() as url:
        yield {"database_url": url} if url else {}


@pytest.fixture
def empty_database_settings(database_settings, tmp_path):
    """The `Settings` of an archive that does not exist yet. On PostgreSQL, the module's earlier tables are dropped."""
    settings = Settings(store=tmp_path, **database_settings)
    if database_settings:
        with create_engine(get_database_url(settings), poolclass=NullPool).begin() as connection:
            connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return settings


@pytest.fixture(scope="module")
def private_temporary_directory(tmp_path_factory):
    """The temporary directory of subprocesses, so that pruning deletes nothing outside the test."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TMPDIR", str(directory := tmp_path_factory.mktemp("temporary")))
        yield directory


@pytest.fixture(scope="module")
def model_server():
    with ModelServer(AskModelScript()) as server:
        yield server


@pytest.fixture(scope="module")
def start_service(tmp_path_factory, model_server):
    """A context manager factory that starts a service with `model_server` as its judge.

    The service has a closed task with the id `asking`, and an open copy of it with the id `open`.
    """

    @contextmanager
    def start_with_tasks(*flags, **settings):
        default_flags = [*model_server.get_cli_args(), "--offer", "compatible:harsh", "--offline"]
        with ServiceProcess(tmp_path_factory.mktemp("service"), *default_flags, *flags, **settings) as service:
            service.create_client("admin").register_task(make_task_files())
            service.create_client("admin").register_task(make_task_files("open"), open=True)
            yield service

    return start_with_tasks
