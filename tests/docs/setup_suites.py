"""docs/suites.md imports a Harbor job."""

import shutil
from contextlib import contextmanager

from tests.support.harbor_trials import write_trial


@contextmanager
def set_up_page(runner):
    trial_directory = write_trial(runner.directory / "jobs/monday", "counter__1")
    shutil.copy(runner.directory / "examples/suite/honest/counter/index.html", trial_directory / "artifacts/app")
    yield
