"""What Prometheus is told: this process's requests, and the state of the whole deployment."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Engine, func, select

from refuto.archive.review_tables import review_items
from refuto.archive.run_tables import runs
from refuto.archive.service_tables import jobs
from refuto.service.jobs.worker_heartbeat import list_live_worker_ids


class MetricsRegistry(CollectorRegistry):
    """Workers serve no HTTP, so what they do is read from the database."""

    def __init__(self, database: Engine) -> None:
        super().__init__()
        self.request_durations = Histogram(
            "refuto_request_seconds", "Time until a response starts.", ["method", "route", "status"], registry=self
        )
        ProcessCollector(registry=self)
        self.register(_DeploymentCollector(database))


class _DeploymentCollector(Collector):
    def __init__(self, database: Engine) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge_specs = (
            (
                "refuto_jobs",
                "Runs with no archived result.",
                jobs.c.status,
                ("queued", "running", "cancelled", "error"),
            ),
            ("refuto_runs", "Archived runs.", runs.c.status, ("done", "error")),
            ("refuto_review_items", "Review items.", review_items.c.state, ("open", "contested", "settled")),
        )
        with self._database.connect() as connection:
            yield GaugeMetricFamily("refuto_workers", "Workers that are alive.", len(list_live_worker_ids(connection)))
            for name, description, column, values in gauge_specs:
                counts = dict(connection.execute(select(column, func.count()).group_by(column)).all())
                gauge = GaugeMetricFamily(name, description, labels=[column.name])
                for value in values:
                    gauge.add_metric([value], counts.get(value, 0))
                yield gauge
