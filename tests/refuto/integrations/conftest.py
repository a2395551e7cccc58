import pytest

from tests.support import greeter_app
from tests.support.model_server import ModelServer
from tests.support.service_process import ServiceProcess

MAX_SUBMISSION_FILES = 50


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    """A service with the task `greeter`, and the task `broken`, for which judging always fails."""
    directory = tmp_path_factory.mktemp("integrations")
    with ModelServer(greeter_app.respond_as_refuter) as model_server:
        flags = [*model_server.get_cli_args(), "--offline"]
        with ServiceProcess(directory, *flags, max_submission_files=MAX_SUBMISSION_FILES) as service:
            admin = service.create_client("admin")
            admin.register_task(greeter_app.write_task(directory / "tasks" / "greeter"), open=True)
            admin.register_task(greeter_app.write_task(directory / "tasks" / "broken", "UNJUDGEABLE"))
            yield service


@pytest.fixture
def service(shared_service, monkeypatch):
    """`shared_service`, with its URL and a submitter's token in the environment."""
    monkeypatch.setenv("REFUTO_URL", shared_service.url)
    monkeypatch.setenv("REFUTO_TOKEN", shared_service.get_token("submitter"))
    return shared_service
