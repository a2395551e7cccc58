"""docs/deployment.md starts its own API and worker, and needs a PostgreSQL database."""

from contextlib import contextmanager

import psycopg

from tests.docs.service_port import use_free_service_port
from tests.support.postgres_cluster import start_postgres
from tests.support.service_process import wait_until


def count_other_connections(connection):
    query = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return connection.execute(query).fetchone()[0]


@contextmanager
def set_up_page(runner):
    use_free_service_port(runner)
    with start_postgres() as database_url:
        runner.replacements["postgresql://refuto@db/refuto"] = database_url
        yield
        # The API and the worker have received SIGTERM, and need the database to shut down.
        with psycopg.connect(database_url, autocommit=True) as connection:
            wait_until(lambda: count_other_connections(connection) == 0)
