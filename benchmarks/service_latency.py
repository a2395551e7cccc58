"""Measures service latency for 20 concurrent clients, with 10,000 and 100,000 archived runs, on SQLite and PostgreSQL.

Measurements alternate between the two sizes, so that background load affects both equally.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.large_archive import format_run_id, populate_database
from tests.support.model_server import ModelServer
from tests.support.open_ended_task import AskModelScript, make_output_files, make_task_files
from tests.support.postgres_cluster import start_postgres
from tests.support.service_process import ServiceProcess, wait_until

ARCHIVE_SIZES = (10_000, 100_000)
CLIENT_COUNT, ROUND_COUNT, REQUEST_COUNT = 20, 2, 100
READ_PATHS = {
    "read a run": "/v1/runs/{run}",
    "list, first page": "/v1/runs",
    "list, from anywhere": "/v1/runs?cursor={run}",
    "list, one task": "/v1/runs?task=task-7",
    "list, no match": "/v1/runs?owner=owner-1&task=task-7&status=error",
    "runs page": "/runs?cursor={run}",
    "review page": "/review",
}


async def measure_latencies(service, size, path):
    """Return the latency in milliseconds of `REQUEST_COUNT` GETs of `path`, or of submissions if `path` is None."""
    headers, latencies_ms = {"Authorization": f"Bearer {service.get_token('admin')}"}, []

    def send_request(session):
        if path:
            return session.get(path.format(run=format_run_id(random.randrange(100, size))))
        form = aiohttp.FormData({"task": "asking"})
        form.add_field("file", make_output_files(random.random())["outputs.jsonl"], filename="outputs.jsonl")
        return session.post("/v1/runs", data=form, headers={"Idempotency-Key": str(random.random())})

    async def run_client(session):
        for _ in range(REQUEST_COUNT // CLIENT_COUNT):
            start_time = time.perf_counter()
            async with send_request(session) as response:
                await response.read()
            latencies_ms.append(1000 * (time.perf_counter() - start_time))

    async with aiohttp.ClientSession(service.url, headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(run_client(session) for _ in range(CLIENT_COUNT)))
    return latencies_ms


def compare_sizes(services):
    print(
        f"{'median / 95th percentile, ms':<28}"
        + "".join(f"{size:>14,}" for size in ARCHIVE_SIZES)
        + "   ratio of medians"
    )
    for name, path in {**READ_PATHS, "submit": None}.items():
        latencies_ms = {size: [] for size in ARCHIVE_SIZES}
        for _ in range(ROUND_COUNT):
            for size in ARCHIVE_SIZES:
                latencies_ms[size] += asyncio.run(measure_latencies(services[size], size, path))
        quantiles_by_size = [statistics.quantiles(latencies_ms[size], n=20) for size in ARCHIVE_SIZES]
        cells = "".join(f"{f'{quantiles[9]:.0f} / {quantiles[18]:.0f}':>14}" for quantiles in quantiles_by_size)
        print(f"{name:<28}{cells}{quantiles_by_size[1][9] / quantiles_by_size[0][9]:>10.2f}")


def measure_worker_throughput(service):
    """Time one worker on the queued runs. Each run makes one judge and one refuter call to a model with no delay."""
    client = service.create_client("admin")
    service.start_worker()
    start_time = time.perf_counter()
    wait_until(
        lambda: not next(client.list_runs(status="queued"), None) and not next(client.list_runs(status="running"), None)
    )
    print(f"one worker: {ROUND_COUNT * REQUEST_COUNT / (time.perf_counter() - start_time):.0f} runs a second")


def main():
    random.seed(0)
    for database in ("SQLite", "PostgreSQL"):
        print(f"\n{database}, {CLIENT_COUNT} clients that never pause")
        with ExitStack() as stack:
            model, services = stack.enter_context(ModelServer(AskModelScript())), {}
            for size in ARCHIVE_SIZES:
                directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                settings = {} if database == "SQLite" else {"database_url": stack.enter_context(start_postgres())}
                services[size] = stack.enter_context(
                    ServiceProcess(directory, "--no-worker", *model.get_cli_args(), **settings)
                )
                services[size].create_client("admin").register_task(make_task_files())
                populate_database(services[size].archive.engine, size)
                for path in READ_PATHS.values():  # The first request for a page compiles its template.
                    services[size].create_http_client("admin").get(path.format(run=format_run_id(0))).raise_for_status()
            compare_sizes(services)
            measure_worker_throughput(services[ARCHIVE_SIZES[-1]])


if __name__ == "__main__":
    main()
