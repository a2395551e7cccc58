"""Two scripted servers, for the panel's two profiles."""

from contextlib import contextmanager

from tests.docs.setup_models import make_reply
from tests.support.model_server import ModelServer


@contextmanager
def set_up_page(runner):
    with ModelServer(make_reply) as large_server, ModelServer(make_reply) as small_server:
        runner.replacements["http://127.0.0.1:8080/v1"] = large_server.get_base_url()
        runner.replacements["http://127.0.0.1:8081/v1"] = small_server.get_base_url()
        yield
