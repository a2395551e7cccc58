"""Tests of `log_budget`."""

from tests.support.check_statuses import FAIL, PASS
from tests.support.document_builders import (
    write_file,
)


async def test_log_budget_parses_thousands_separator_and_elapsed_seconds(status_getter, tmp_path):
    write_file(tmp_path / "run.log", "tokens used: 12,500\nelapsed 30 s")
    assert await status_getter("log_budget", log_file="run.log", max_tokens=5000) == (FAIL, PASS)
    assert await status_getter("log_budget", log_file="run.log", max_time_seconds=30) == (PASS, PASS)
