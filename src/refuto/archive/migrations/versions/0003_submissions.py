"""Group runs into submissions, which own the review items, and add the tables for search, appeals and pruning."""

import secrets

import sqlalchemy as sa
from alembic import op

from refuto.archive.migrations import review_backfill, submission_backfill

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _create_submission_tables()
    _create_pruning_tables()
    _extend_service_tables()
    _extend_review_tables()
    connection = op.get_bind()
    submission_backfill.backfill_submissions(connection)
    review_backfill.backfill_review_items(connection)
    op.drop_table("reviewed_runs")
    _add_constraints()


def _create_submission_tables() -> None:
    op.create_table(
        "submissions",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("task", "task_spec", "task_tree", "name", "tree")),
        sa.Column("owner", sa.String),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("needs_rescoring", sa.Boolean, nullable=False),
    )
    op.create_index("submissions_by_needs_rescoring", "submissions", ["needs_rescoring"])
    byte_ordered_string = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.create_table(
        "run_facets",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("facet", byte_ordered_string, primary_key=True),
        sa.Column("score", sa.Float, nullable=False),
        sa.Column("agent", byte_ordered_string, nullable=False),
        sa.Column("failed_count", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.add_column("runs", sa.Column("submission_id", sa.String))
    for name in ("labels", "failed", "reviewed_scores"):
        op.add_column("runs", sa.Column(name, sa.JSON))


def _create_pruning_tables() -> None:
    op.create_table(
        "blob_pins",
        *(sa.Column(name, sa.String, nullable=False) for name in ("sha256", "holder")),
        sa.Column("expires", sa.Float, nullable=False),
    )
    for name in ("sha256", "holder", "expires"):
        op.create_index(f"blob_pins_by_{name}", "blob_pins", [name])
    identity_table = op.create_table("database_identity", sa.Column("id", sa.String, primary_key=True))
    op.bulk_insert(identity_table, [{"id": secrets.token_hex(8)}])
    op.create_index("idempotency_keys_by_result", "idempotency_keys", ["result"])


def _extend_service_tables() -> None:
    op.add_column("batches", sa.Column("created_at", sa.Float))
    op.add_column("batches", sa.Column("parent", sa.String))
    with op.batch_alter_table("batches") as table:
        table.alter_column("owner", nullable=True)
    op.add_column("jobs", sa.Column("submission_id", sa.String))
    op.add_column("jobs", sa.Column("labels", sa.JSON))
    op.add_column("jobs", sa.Column("requester", sa.String))
    op.add_column("jobs", sa.Column("queue_position", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "open_runs",
        sa.Column("run", sa.String, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("task_spec", "task_tree")),
    )
    op.create_index("open_runs_by_task_version", "open_runs", ["task_spec", "task_tree"])
    op.create_table(
        "run_retries",
        sa.Column("run", sa.String, primary_key=True),
        sa.Column("retry", sa.String, nullable=False),
        sa.Column("batch", sa.String),
    )
    for name in ("retry", "batch"):
        op.create_index(f"run_retries_by_{name}", "run_retries", [name])


def _extend_review_tables() -> None:
    op.add_column("review_items", sa.Column("submission_id", sa.String))
    op.add_column("review_items", sa.Column("task", sa.String))
    op.add_column("review_items", sa.Column("required_reviews", sa.Integer))
    op.add_column("review_items", sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
    op.add_column("labels", sa.Column("run", sa.String))
    op.add_column("labels", sa.Column("replaces", sa.Integer))
    op.add_column("labels", sa.Column("imported_by", sa.String))
    op.create_table(
        "review_policy",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("required_reviews", sa.Integer, nullable=False),
    )
    op.create_table(
        "review_assignments",
        sa.Column("item", sa.Integer, sa.ForeignKey("review_items.id"), primary_key=True),
        sa.Column("reviewer", sa.String, primary_key=True),
    )
    op.create_index("review_assignments_by_reviewer", "review_assignments", ["reviewer", "item"])
    op.create_table(
        "appeals",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("submission_id", "run")),
        *(sa.Column(name, sa.String) for name in ("appellant", "criterion")),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
    )
    op.create_index("appeals_by_submission", "appeals", ["submission_id"])
    op.create_table(
        "appeal_items",
        sa.Column("appeal", sa.Integer, sa.ForeignKey("appeals.id"), primary_key=True),
        sa.Column("item", sa.Integer, sa.ForeignKey("review_items.id"), primary_key=True),
        *(sa.Column(name, sa.Float) for name in ("points_before", "points_after", "resolved_at")),
    )
    op.create_index("appeal_items_by_item", "appeal_items", ["item"])


def _add_constraints() -> None:
    required_columns = {
        "runs": ("submission_id", "labels", "failed"),
        "jobs": ("submission_id", "labels"),
        "batches": ("created_at",),
        "review_items": ("submission_id", "task", "required_reviews"),
        "labels": ("run",),
    }
    for table_name, column_names in required_columns.items():
        # SQLite copies the table, and so can move `record` to the end. PostgreSQL stores large values separately.
        column_order: list[tuple[str, ...]] = []
        if table_name == "runs":
            column_order = [(name, "record") for name in (*column_names, "reviewed_scores")]
        with op.batch_alter_table(table_name, partial_reordering=column_order) as table:
            for column_name in column_names:
                table.alter_column(column_name, nullable=False)
            if table_name == "review_items":
                table.create_unique_constraint("review_items_by_submission", ["submission_id", "criterion"])
    op.create_index("runs_by_submission_id", "runs", ["submission_id", "id"])
    op.create_index("jobs_by_submission_id", "jobs", ["submission_id", "id"])
    op.create_index("runs_by_batch_status", "runs", ["batch", "status", "id"])
    op.create_index("run_facets_by_facet", "run_facets", ["facet", "run"])
    for name in ("score", "agent", "failed_count"):
        op.create_index(f"run_facets_by_{name}", "run_facets", ["facet", name, "run"])
    op.create_index("batches_by_created_at", "batches", ["created_at", "id"])
    op.create_index("batches_by_owner", "batches", ["owner", "created_at", "id"])
    op.create_index("review_items_by_task", "review_items", ["task", "state", "id"])
    op.create_index("labels_by_reviewer", "labels", ["reviewer", "item"])
