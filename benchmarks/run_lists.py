"""Measures filtered run lists and the list pages with 10,000 and 100,000 archived runs, on SQLite and PostgreSQL.

One client sends the requests, alternating between the services so that background load affects all equally. With
`--baseline CHECKOUT`, the pages are also requested from the code in that directory, with 10,000 runs.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import create_engine

sys.path.insert(0, str(Path(__file__).parent.parent))

from refuto.archive.database import get_database_url
from refuto.settings import Settings
from tests.support.large_archive import format_run_id, populate_database
from tests.support.postgres_cluster import start_postgres
from tests.support.service_process import ServiceProcess

ARCHIVE_SIZES = (10_000, 100_000)
REQUEST_COUNT = 30
PAGE_PATHS = ["/runs", "/runs?task=task-7", "/runs?cursor={unseen_run}", "/review"]
API_QUERIES = [
    "agent=agent-3",
    "agent=unknown",
    "label=model=model-1&task=task-7",
    "failed=c2",
    "failed=c2&agent=agent-3&sort=-score",
    "min_score=0.9",
    "min_score=0.51&max_score=0.52",
    "sort=score",
    "sort=agent&owner=owner-1",
    "sort=-failed&task=task-7",
    "sort=label:model",
    "owner=owner-1&task=task-7&status=error",
    "agent=agent-3&failed=c1&task=task-7&min_score=1",
]


class CheckoutService(ServiceProcess):
    """A service that runs the code in `checkout`. This process does not open its archive, which would migrate it."""

    def __init__(self, checkout, directory, **settings):
        super().__init__(directory, "--no-worker", **settings)
        self._checkout = checkout

    def __enter__(self):
        self.start_api()
        return self

    def get_token(self, role, name=None):
        return self.run_command("token", "create", name or role, "--role", role).stdout.strip()

    def _build_subprocess_arguments(self, args):
        arguments = super()._build_subprocess_arguments(args)
        return {**arguments, "env": {**arguments["env"], "PYTHONPATH": str(self._checkout.resolve() / "src")}}


def start_client(stack, database_name, checkout, run_count):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    settings = {} if database_name == "sqlite" else {"database_url": stack.enter_context(start_postgres())}
    service = stack.enter_context(CheckoutService(checkout, directory, **settings))
    database = create_engine(get_database_url(Settings(store=service.settings["store"], **settings)))
    populate_database(database, run_count)
    database.dispose()
    return service.create_http_client("admin")


def measure_latencies(clients, path):
    """Return the first quartile of each client's latency in milliseconds. Load affects it less than the median."""
    latencies_ms = [[] for _ in clients]
    for index in range(REQUEST_COUNT):
        for client, samples in zip(clients, latencies_ms, strict=True):
            start_time = time.perf_counter()
            client.get(path.format(unseen_run=format_run_id(100 * (index + 1)))).raise_for_status()
            samples.append(1000 * (time.perf_counter() - start_time))
    return [statistics.quantiles(samples)[0] for samples in latencies_ms]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], action="append")
    arguments = parser.parse_args()
    for database_name in arguments.database or ["sqlite", "postgresql"]:
        with ExitStack() as stack:
            clients = [start_client(stack, database_name, Path(__file__).parent.parent, size) for size in ARCHIVE_SIZES]
            baselines = [
                start_client(stack, database_name, path, ARCHIVE_SIZES[0]) for path in [arguments.baseline] if path
            ]
            titles = [*(f"{size:,}" for size in ARCHIVE_SIZES), *["baseline"] * len(baselines)]
            print(f"\n{f'{database_name}, ms':<60}" + "".join(f"{title:>10}" for title in titles))
            for path in [*PAGE_PATHS, *(f"/v1/runs?{query}" for query in API_QUERIES)]:
                latencies_ms = measure_latencies(clients + baselines if path in PAGE_PATHS else clients, path)
                print(f"{path:<60}" + "".join(f"{latency_ms:>10.1f}" for latency_ms in latencies_ms), flush=True)


if __name__ == "__main__":
    main()
