"""Opens and migrates the database, and builds the SQL that differs between SQLite and PostgreSQL."""

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Float,
    Table,
    create_engine,
    event,
    func,
    inspect,
    literal_column,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, OperationalError, SQLAlchemyError

from refuto.errors import ArchiveError, InputError
from refuto.settings import Settings

_MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
_MIGRATION_LOCK_KEY = 0x726566
IDLE_TRANSACTION_TIMEOUT_SECONDS = 10
"""Limits how long a frozen process keeps its PostgreSQL locks. It is below the default expiry of a worker."""
_CURRENT_TIME_SQL = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "extract(epoch from clock_timestamp())::float8",
}


def get_database_url(settings: Settings) -> URL:
    """Return the SQLAlchemy URL for `settings.database_url`, or for the store's SQLite file if that is unset."""
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.store.absolute() / "refuto.db"))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):  # Not chained, because their messages may contain the password.
        url = None
    if url is None or url.drivername not in ("postgres", "postgresql", "postgresql+psycopg", "sqlite"):
        raise InputError("REFUTO_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME.")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def open_database(settings: Settings) -> Engine:
    """Open the database, and create or migrate its schema if necessary. Safe to call from concurrent processes."""
    try:
        # Only the owner has access, because the store contains hidden criteria and other users' submissions.
        settings.store.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = get_database_url(settings)
        is_sqlite = url.get_backend_name() == "sqlite"
        # Prepared statements belong to a session, which PgBouncer's transaction mode shares between clients.
        connect_args = {"timeout": 60} if is_sqlite else {"prepare_threshold": None}
        # Overflow connections are closed after each use, which would make PostgreSQL fork for most queries.
        engine = create_engine(
            url, pool_size=15, max_overflow=0, pool_pre_ping=not is_sqlite, connect_args=connect_args
        )
        with (settings.store / "migration.lock").open("w") as lock_file, engine.begin() as connection:
            if is_sqlite:
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN")  # The driver would otherwise autocommit each CREATE statement.
            else:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK_KEY})
            _migrate_schema(connection)
    except (OSError, SQLAlchemyError) as error:
        raise ArchiveError(f"The archive cannot be opened: {getattr(error, 'orig', error)}") from error
    if not is_sqlite:
        event.listen(engine, "begin", _set_idle_timeout)
        event.listen(engine, "handle_error", _classify_disconnect)
    return engine


def _set_idle_timeout(connection: Connection) -> None:
    # Set it in each transaction: PgBouncer rejects it as a startup option, and shares sessions between clients.
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        timeout = f"{IDLE_TRANSACTION_TIMEOUT_SECONDS}s"
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{timeout}'")


def _classify_disconnect(context: ExceptionContext) -> OperationalError | None:
    """Report every lost connection as the class that callers retry. psycopg reports an idle timeout as another."""
    if context.is_disconnect and not context.is_pre_ping:
        return OperationalError(context.statement, None, context.original_exception, connection_invalidated=True)
    return None


def _migrate_schema(connection: Connection) -> None:
    # File names start with the revision number, so an up-to-date archive opens without importing Alembic.
    head_revision = max(path.name[:4] for path in (_MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))
    current_revision = "0000"
    if inspect(connection).has_table("alembic_version"):
        current_revision = connection.scalar(text("SELECT version_num FROM alembic_version")) or current_revision
    if current_revision > head_revision:
        raise ArchiveError(
            f"The archive has schema revision {current_revision}, from a newer Refuto. "
            f"This version supports revisions up to {head_revision}. Upgrade Refuto."
        )
    if current_revision < head_revision:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS_DIRECTORY).replace("%", "%%"))
        command.upgrade(config, "head")


def build_insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """Return a dialect-specific INSERT that supports ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def get_database_time(connection: Connection | Engine) -> ColumnElement[float]:
    """Return an expression for the Unix time on the database's clock, which is the only clock that all hosts share."""
    return literal_column(_CURRENT_TIME_SQL[connection.dialect.name], Float)


@lru_cache(maxsize=4)
def create_reader(database: Engine) -> Engine:
    """Return a view of `database` for independent reads. It starts no transaction, which saves three round trips."""
    return database if database.dialect.name == "sqlite" else database.execution_options(isolation_level="AUTOCOMMIT")


def lock_name(connection: Connection, name: str, *, is_shared: bool = False) -> None:
    """Hold a lock on `name` until the transaction ends. On SQLite, call this before the transaction's first write."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        lock_function = func.pg_advisory_xact_lock_shared if is_shared else func.pg_advisory_xact_lock
        connection.execute(select(lock_function(zlib.crc32(name.encode()))))


@contextmanager
def open_snapshot(database: Engine) -> Iterator[Connection]:
    """Yield a connection whose reads all see the same state of the database."""
    with database.connect() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection
