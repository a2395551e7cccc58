"""Compares run lists with a plain Python filter and sort, for every query plan, on SQLite and PostgreSQL."""

import random
from contextlib import closing

import pytest

from refuto.api import RunQuery
from refuto.archive import Archive
from refuto.archive.service_tables import jobs, open_runs
from refuto.errors import InputError
from refuto.service.auth_tokens import Caller
from refuto.service.jobs.job_queue import _build_job_row
from refuto.service.jobs.run_queries import RunQueryService
from refuto.settings import Settings
from tests.support.run_factory import make_run

pytestmark = pytest.mark.slow

ADMIN, SUBMITTER = Caller("1", "admin", "admin"), Caller("2", "ann", "submitter")
AGENTS = ["alpha", "Beta", "zeta", "é%_", "x" * 199]
FILTER_VALUES = {
    "task": ["one", "two", "unknown"],
    "status": ["done", "error", "queued"],
    "owner": ["ann", "bob"],
    "batch": ["first"],
    "agent": [*AGENTS, "é"],
    "label": [["model=a=b"], ["model=c", "agent=alpha"]],
    "min_score": [0, 0.5, 1],
    "max_score": [0, 0.5],
    "failed": ["c1", "c2"],
}


@pytest.fixture(scope="module")
def run_queries(database_settings, tmp_path_factory):
    generator = random.Random(0)
    with closing(Archive(Settings(store=tmp_path_factory.mktemp("store"), **database_settings))) as archive:
        for _ in range(60):
            fields = {
                "agent": generator.choice([*AGENTS, None]),
                "model": generator.choice(["a=b", "c", None]),
                "owner": generator.choice(["ann", "bob"]),
                "batch": generator.choice(["first", None]),
            }
            task, verdicts = generator.choice(["one", "two"]), "".join(generator.choices("PPHFFE", k=2))
            run = make_run(task, verdicts, **{name: value for name, value in fields.items() if value})
            is_queued = generator.random() < 0.2
            with archive.engine.begin() as connection:
                if is_queued:
                    connection.execute(jobs.insert(), _build_job_row(run.job, ADMIN, 0))
                if task == "one":
                    connection.execute(open_runs.insert(), {"run": run.id, "task_spec": "", "task_tree": ""})
            if not is_queued:
                archive.save_run(run)
        yield RunQueryService(archive)


def matches_filters(run, filters):
    checks = {
        "label": lambda labels: all(tuple(label.split("=", 1)) in run.labels.items() for label in labels),
        "min_score": lambda limit: run.score is not None and run.score >= limit,
        "max_score": lambda limit: run.score is not None and run.score <= limit,
        "failed": lambda criterion_id: criterion_id in (run.failed or ()),
    }
    return all(
        checks[name](value) if name in checks else getattr(run, name) == value for name, value in filters.items()
    )


def sort_runs(runs, sort):
    key, is_descending = sort.removeprefix("-"), sort.startswith("-")
    get_value = {
        "created": lambda run: run.id,
        "score": lambda run: run.score,
        "agent": lambda run: run.agent and run.agent.casefold(),
        "failed": lambda run: len(run.failed or ()),
        "label:model": lambda run: run.labels.get("model"),
    }[key]
    present = [run for run in runs if get_value(run) is not None]
    missing = [run for run in runs if get_value(run) is None and key != "label:model"]
    return [
        *sorted(present, key=lambda run: (get_value(run), run.id), reverse=is_descending),
        *sorted(missing, key=lambda run: run.id, reverse=is_descending),
    ]


def list_all_pages(run_queries, caller, **fields):
    runs, cursor = [], None
    while True:
        page = run_queries.list_runs(caller, RunQuery(**fields, cursor=cursor))
        runs += page.items
        if not (cursor := page.next):
            return runs


@pytest.mark.parametrize("max_sorted_runs", [1, 12, 1000])
def test_pages_equal_a_filter_and_sort_of_all_runs(run_queries, monkeypatch, max_sorted_runs):
    monkeypatch.setattr("refuto.archive.run_search.MAX_SORTED_RUNS", max_sorted_runs)
    generator = random.Random(max_sorted_runs)
    visible_runs = {caller: list_all_pages(run_queries, caller) for caller in (ADMIN, SUBMITTER)}
    assert len(visible_runs[ADMIN]) == 60
    for _ in range(50):
        caller = generator.choice([ADMIN, ADMIN, SUBMITTER])
        names = generator.sample(sorted(FILTER_VALUES), generator.choice([0, 1, 1, 2, 3]))
        filters = {name: generator.choice(FILTER_VALUES[name]) for name in names}
        sort = generator.choice(["", "-"]) + generator.choice(["created", "score", "agent", "failed", "label:model"])
        runs = [run for run in visible_runs[caller] if matches_filters(run, filters)]
        if caller is SUBMITTER and sort.endswith("failed"):
            runs = [run for run in runs if run.failed is not None]
        listed_runs = list_all_pages(run_queries, caller, **filters, sort=sort, limit=7)
        assert listed_runs == sort_runs(runs, sort), (caller.role, filters, sort)


def test_submitter_sees_failed_criteria_only_of_open_runs(run_queries):
    runs = [run for run in list_all_pages(run_queries, SUBMITTER) if run.status != "queued"]
    assert {(run.owner, run.task, run.failed is None) for run in runs} == {("ann", "one", False), ("ann", "two", True)}


def test_blank_form_fields_are_ignored(run_queries):
    query = RunQuery.model_validate({"status": "", "min_score": "", "label": [""], "sort": ""})
    assert run_queries.list_runs(ADMIN, query) == run_queries.list_runs(ADMIN, RunQuery())


@pytest.mark.parametrize(
    "fields",
    [
        {"sort": "label"},
        {"sort": "score:x"},
        {"label": ["model"]},
        *({"sort": "agent", "cursor": cursor} for cursor in ("run1", '[1,"a"]', '["\\u0000","a"]', '["\\ud800","a"]')),
    ],
)
def test_invalid_query_raises_input_error(run_queries, fields):
    with pytest.raises(InputError):
        run_queries.list_runs(ADMIN, RunQuery(**fields))
