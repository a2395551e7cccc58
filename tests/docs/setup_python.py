"""A running service, with its URL and an admin token in the environment."""

from contextlib import contextmanager

from tests.support.service_process import ServiceProcess


@contextmanager
def set_up_page(runner):
    with ServiceProcess(runner.directory.parent, "--offline") as service:
        runner.environment |= {"REFUTO_URL": service.url, "REFUTO_TOKEN": service.get_token("admin")}
        yield
