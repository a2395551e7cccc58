"""docs/review.md needs a service on the same archive as its commands."""

from contextlib import contextmanager

from tests.support.service_process import ServiceProcess


@contextmanager
def set_up_page(runner):
    with ServiceProcess(runner.directory.parent, "--no-worker", store=runner.directory / ".refuto") as service:
        runner.environment |= {
            "REFUTO_URL": service.url,
            "REFUTO_TOKEN": service.get_token("reviewer"),
            "REFUTO_REVIEW_SAMPLE": "0",  # A randomly sampled item would be leased before the appealed one.
        }
        yield
