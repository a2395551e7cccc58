"""Tests for the migration from schema 0002 to submissions, on SQLite and PostgreSQL."""

import sqlite3
import tarfile
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, select

from refuto.archive import Archive, RunRow
from refuto.archive.database import get_database_url
from refuto.archive.review_queries import iter_labels, load_decisions, load_reviewed_scores
from refuto.archive.review_tables import appeal_items, appeals, review_items
from refuto.archive.run_tables import batches
from refuto.archive.service_tables import jobs
from refuto.archive.submission_queries import rescore_pending_submissions
from refuto.judge.subject_registry import apply_decisions
from tests.compatibility.released_store import DATA_DIRECTORY, RUN_IDS
from tests.support.run_factory import make_run

pytestmark = pytest.mark.slow


class LegacyDatabase:
    """An empty database with schema 0002."""

    def __init__(self, settings):
        self.settings = settings
        self.engine = create_engine(get_database_url(settings))
        self.metadata = MetaData()
        with self.engine.begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "refuto.archive:migrations")
            command.upgrade(config, "0002")
            self.metadata.reflect(connection)

    def insert_row(self, table_name, **values):
        table = self.metadata.tables[table_name]
        with self.engine.begin() as connection:
            statement = table.insert().values({name: values[name] for name in values if name in table.c})
            return connection.execute(statement).inserted_primary_key[0]

    def insert_run(self, verdicts, parent=None, **overrides):
        run = make_run("task", verdicts, submission="app", **overrides)
        run = run.model_copy(update={"job": run.job.model_copy(update={"parent": parent and parent.id})})
        self.insert_row("runs", **RunRow.from_run(run).model_dump(), record=run.model_dump_json())
        return run

    def insert_item(self, run, state, decision, grades_by_reviewer, appeal=None):
        values = {"run": run.id, "criterion": "c1", "text": "It holds.", "reasons": ["overturned"], "appeal": appeal}
        item_id = self.insert_row("review_items", **values, state=state, decision=decision)
        for reviewer, grade in grades_by_reviewer.items():
            self.insert_row("labels", item=item_id, reviewer=reviewer, label=grade, note="", final=False, created_at=0)

    def migrate_archive(self):
        archive = Archive(self.settings)
        rescore_pending_submissions(archive.engine, apply_decisions)
        return closing(archive)


@pytest.fixture
def legacy_database(empty_database_settings):
    database = LegacyDatabase(empty_database_settings)
    yield database
    database.engine.dispose()


def test_rejudge_by_admin_gets_first_owner_and_decision(legacy_database):
    first = legacy_database.insert_run("PP", owner="ann", batch="first")
    second = legacy_database.insert_run("PP", first, owner="admin", batch="second")
    queued_job = second.job.model_copy(update={"id": "queued", "parent": second.id, "batch": None})
    job_values = {"created_at": 0, "task": "task", "status": "queued", "cancelling": False, "attempts": 0}
    legacy_database.insert_row(
        "jobs",
        id="queued",
        owner="admin",
        parent=second.id,
        progress=[],
        job=queued_job.model_dump_json(),
        **job_values,
    )
    other = legacy_database.insert_run("PP", owner="bob")
    legacy_database.insert_item(first, "settled", 0, {"a": "FAIL"}, appeal="It works.")
    legacy_database.insert_item(second, "open", None, {})
    with legacy_database.migrate_archive() as archive, archive.engine.connect() as connection:
        assert archive.load_run(second.id).job.submission_id == first.job.submission_id
        assert [(row.id, row.failed) for row in archive.list_runs(owner="ann")] == [
            (second.id, ["c1"]),
            (first.id, ["c1"]),
        ]
        assert connection.execute(select(jobs.c["owner", "requester", "submission_id"])).all() == [
            ("ann", "admin", first.job.submission_id)
        ]
        assert sorted(connection.execute(select(batches.c["id", "owner", "parent"]))) == [
            ("first", "ann", None),
            ("second", "ann", "first"),
        ]
        assert (load_decisions(connection, second.id), load_decisions(connection, other.id)) == ({"c1": 0}, {})
        assert load_reviewed_scores(connection, [second.id])[second.id]["graded"] == 0.5
        appeal_query = select(appeals.c["appellant", "note"], appeal_items.c.points_after).join(appeal_items)
        assert connection.execute(appeal_query).all() == [("ann", "It works.", 0)]


MERGED_ITEMS = [
    ([("settled", 0, {"a": "FAIL"}), ("settled", 0, {"b": "FAIL"})], ("settled", 0, 1)),
    ([("settled", 0, {"a": "FAIL"}), ("settled", 1, {"b": "PASS"})], ("contested", 1, 1)),
    ([("settled", 0, {"a": "FAIL"}), ("open", None, {}, "Look again.")], ("contested", 0, 1)),
    ([("open", None, {"a": "FAIL"}), ("open", None, {})], ("open", None, 2)),
    ([("open", None, {"a": "FAIL"}), ("open", None, {"a": "PASS"})], ("open", None, 2)),
    ([("open", None, {"a": "FAIL"}), ("open", None, {"b": "FAIL"})], ("settled", 0, 2)),
    ([("open", None, {"a": "FAIL"}), ("open", None, {"b": "PASS"})], ("contested", None, 2)),
]


def test_items_of_one_submission_are_merged_and_keep_their_labels(legacy_database):
    expected_labels = []
    for index, (items, _) in enumerate(MERGED_ITEMS):
        run = None
        for item in items:
            run = legacy_database.insert_run("P", run, owner=f"owner-{index}")
            legacy_database.insert_item(run, *item)
            expected_labels += [(run.id, *label) for label in item[2].items()]
    with legacy_database.migrate_archive() as archive, archive.engine.connect() as connection:
        query = select(review_items.c["state", "decision", "required_reviews"]).order_by(review_items.c.id)
        assert connection.execute(query).all() == [expected for _, expected in MERGED_ITEMS]
        assert [(label.run, label.reviewer, label.label) for label in iter_labels(connection)] == expected_labels


def test_released_store_keeps_every_row_and_value(legacy_database, tmp_path):
    with tarfile.open(DATA_DIRECTORY / "store-0.1.0.tar.xz") as store:
        (tmp_path / "released.db").write_bytes(store.extractfile("store/refuto.db").read())
    released_engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(tmp_path / "released.db"))
    tables = [table for table in legacy_database.metadata.sorted_tables if table.name != "alembic_version"]
    expected_rows = {}
    with released_engine.connect() as source, legacy_database.engine.begin() as destination:
        for table in tables:
            if rows := source.execute(select(table)).mappings().all():
                destination.execute(table.insert(), rows)
            expected_rows[table] = destination.execute(select(table)).all()
    released_engine.dispose()
    with legacy_database.migrate_archive() as archive, archive.engine.connect() as connection:
        reviewed_rows = expected_rows.pop(legacy_database.metadata.tables["reviewed_runs"])
        reviewed_scores = {run_id: scores for run_id, scores in reviewed_rows if scores}
        for table, rows in expected_rows.items():
            migrated_rows = connection.execute(select(table)).all()
            missing_rows = [row for row in rows if row not in migrated_rows]
            if table.name == "review_items":  # A rejudge's item is merged into that of its parent.
                missing_rows = [row for row in missing_rows if not archive.load_run(row.run).job.parent]
            assert missing_rows == [], table.name
        assert load_reviewed_scores(connection, reviewed_scores) == reviewed_scores
        assert load_decisions(connection, RUN_IDS["web_rejudged"]) == {"total": 0.5}
