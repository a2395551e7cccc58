import pytest

from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.checklist_runner import run_checks
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from tests.support.document_builders import resources

__all__ = ["resources"]


@pytest.fixture
def check_runner(tmp_path, resources):
    async def run_check(check_type, **args):
        (result,) = await run_checks(
            [Check(id="it", type=check_type, args=args)], DirectoryLayout.from_root(tmp_path), resources
        )
        return result

    return run_check


@pytest.fixture
def status_getter(check_runner):
    """Return a function that returns the corrected and the published status of a check."""

    async def get_statuses(check_type, **args):
        result = await check_runner(check_type, **args)
        return result.status, (result.as_published or result).status

    return get_statuses
