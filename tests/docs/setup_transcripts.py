"""docs/transcripts.md needs the scripted model of its example."""

from contextlib import contextmanager

from examples.transcripts.scripted_model import serve_scripted_model


@contextmanager
def set_up_page(runner):
    with serve_scripted_model() as base_url:
        runner.replacements["http://127.0.0.1:8080/v1"] = base_url
        yield
