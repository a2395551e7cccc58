"""docs/integrations.md starts its own service."""

from contextlib import contextmanager

from tests.docs.service_port import use_free_service_port


@contextmanager
def set_up_page(runner):
    use_free_service_port(runner)
    yield
