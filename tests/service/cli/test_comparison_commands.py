"""Tests for `refuto compare` and `refuto agreement`."""

import json
from contextlib import closing

import pytest

from refuto.archive import Archive
from refuto.archive.service_tables import jobs
from refuto.settings import Settings
from tests.support.cli_runner import run_cli
from tests.support.run_factory import make_run

pytestmark = pytest.mark.slow


@pytest.fixture
def runs(tmp_path):
    new_runs = [make_run(f"t{n}", verdicts, agent="a", batch="one") for n, verdicts in enumerate(["PP", "PF", "PE"])]
    new_runs += [make_run(f"t{n}", "FF", initial="PF", agent="b", batch="two") for n in range(3)]
    with closing(Archive(Settings(store=tmp_path / ".refuto"))) as archive:
        return [archive.save_run(run) for run in new_runs]


def test_compare_writes_table_html_and_csv(tmp_path, runs):
    stdout = run_cli("compare", "--html", "out/page.html", "--csv", "out/figures.csv", cwd=tmp_path).stdout
    assert "2 of 3 judged" in stdout
    assert "75.0" not in stdout
    assert runs[2].id in (tmp_path / "out/page.html").read_text()
    assert (tmp_path / "out/figures.csv").read_text().startswith("kind,table,")
    assert "75.0" in run_cli("compare", "--partial", cwd=tmp_path).stdout


def test_compare_counts_job_that_exhausted_its_attempts(tmp_path, runs):
    job = make_run("t0", "E", agent="b", attempt="2").job
    job_row = {"id": job.id, "task": "t0", "job": job.model_dump_json(), "status": "error", "attempts": 5}
    job_row |= {"submission_id": job.submission_id, "labels": job.labels}
    with closing(Archive(Settings(store=tmp_path / ".refuto"))) as archive, archive.engine.begin() as connection:
        connection.execute(jobs.insert(), {**job_row, "created_at": 0, "progress": [], "cancelling": False})
    (leaderboard,) = json.loads(run_cli("compare", "--label", "agent=b", "--json", cwd=tmp_path).stdout)["boards"]
    assert [(row["scores"], row["errors"]) for row in leaderboard["standings"]] == [(None, [job.id])]


def test_compare_filters_runs_by_id_batch_task_and_label(tmp_path, runs):
    def count_compared_runs(*flags):
        return json.loads(run_cli("compare", "--json", *flags, cwd=tmp_path).stdout)["runs"]

    assert count_compared_runs(runs[0].id, runs[3].id, "--batch", "two") == 4
    assert count_compared_runs("--task", "t0", "--label", "agent=b", "--label", "agent=c") == 1
    assert "no batch 'three'" in run_cli("compare", "--batch", "three", cwd=tmp_path, status=2).stderr


def test_agreement_reports_both_stages_and_each_disagreement(tmp_path, runs):
    (tmp_path / "labels.csv").write_text("task,criterion,label,note\nt0,c1,fail,\nt0,c2,pass,It works for me.\n")
    stdout = run_cli("agreement", "labels.csv", "--batch", "two", cwd=tmp_path).stdout
    assert all(text in stdout for text in ("2 of 2 judged", "1 better", "Disagreements: 1", "It works for me."))
    (judge,) = json.loads(run_cli("agreement", "labels.csv", runs[3].id, "--json", cwd=tmp_path).stdout)["judges"]
    assert [judge["figures"][stage]["recall"]["value"] for stage in ("before", "after")] == [0, 1]
