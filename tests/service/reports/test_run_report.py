"""Tests for the summary table of the HTML report."""

import lxml.html

from refuto.archive import Archive
from refuto.service.reports.runs import render_report
from refuto.settings import Settings
from tests.support.run_factory import make_run


def test_summary_shows_scores_and_failed_checks_instead_of_status(tmp_path):
    checks = [{"id": "has-total", "passed": False, "detail": "Absent."}, {"id": "exists", "passed": True, "detail": ""}]
    runs = [
        make_run("report", "P", criteria=(), scores={"final": 0.5}, facts={"checks": checks}),
        make_run("report", "E"),
    ]
    summary = lxml.html.fromstring(render_report(runs, Archive(Settings(store=tmp_path)))).find_class("summary")[0]
    rows = [[" ".join(cell.text_content().split()) for cell in row[2:]] for row in summary.findall("tr")[1:]]
    assert rows == [["final 0.50", "", "has-total 1 of 2"], ["no score", "NOT JUDGED", ""]]
