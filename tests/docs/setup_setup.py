"""A scripted model that reads the picture of `refuto doctor --model`."""

from contextlib import contextmanager

from tests.support.model_server import ModelServer


@contextmanager
def set_up_page(runner):
    with ModelServer(lambda request: {"left": "yellow", "right": "blue"}) as server:
        runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
        yield
