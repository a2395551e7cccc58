"""The archive's tables. A change here needs a migration in `migrations/versions/`."""

from sqlalchemy import JSON, Boolean, Column, DateTime, Float, Index, Integer, MetaData, String, Table, Text

metadata = MetaData()

BYTE_ORDERED_STRING = String().with_variant(String(collation="C"), "postgresql")
"""Sorts as in Python and SQLite, regardless of the PostgreSQL server's locale."""

# One owner's files, submitted to one task version. `id` is `Job.submission_id`. Runs and review items belong to it.
submissions = Table(
    "submissions",
    metadata,
    Column("id", String, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("task", String, nullable=False),
    Column("task_spec", String, nullable=False),
    Column("task_tree", String, nullable=False),
    Column("name", String, nullable=False),
    Column("tree", String, nullable=False),
    Column("owner", String),
    Column("labels", JSON, nullable=False),
    # True while some run's `reviewed_scores` lack a decision, because the writer had no access to the scoring rules.
    Column("needs_rescoring", Boolean, nullable=False),
    Index("submissions_by_needs_rescoring", "needs_rescoring"),
)

# `record` is the run's JSON. The other columns duplicate some of its fields, so that listing runs parses no record.
# It is the last column, because SQLite reads a row up to the requested column.
runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("task", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("submission", String, nullable=False),
    Column("status", String, nullable=False),
    Column("models", String, nullable=False),
    Column("batch", String),
    Column("owner", String),
    Column("parent", String),
    Column("scores", JSON(none_as_null=True)),
    Column("disputed", Integer, nullable=False),
    Column("cost_usd", Float),
    Column("submission_id", String, nullable=False),
    Column("labels", JSON, nullable=False),
    # `failed` and `reviewed_scores` change with the submission's decisions.
    Column("failed", JSON, nullable=False),
    Column("reviewed_scores", JSON(none_as_null=True)),
    Column("record", Text, nullable=False),
    *(Index(f"runs_by_{name}", name, "id") for name in ("task", "status", "batch", "owner", "parent", "submission_id")),
    Index("runs_by_batch_status", "batch", "status", "id"),
)

# The search index of runs: one row for each value by which a run can be filtered, with a copy of its sort keys. Any one
# filter with any sort order is therefore a range scan of one index.
run_facets = Table(
    "run_facets",
    metadata,
    Column("run", String, primary_key=True),
    Column("facet", BYTE_ORDERED_STRING, primary_key=True),
    Column("score", Float, nullable=False),
    Column("agent", BYTE_ORDERED_STRING, nullable=False),
    Column("failed_count", Integer, nullable=False),
    Index("run_facets_by_facet", "facet", "run"),
    *(Index(f"run_facets_by_{name}", "facet", name, "run") for name in ("score", "agent", "failed_count")),
    sqlite_with_rowid=False,
)

# A command-line batch has no owner. `parent` is the batch that this one rejudges. `created_at` is Unix time.
batches = Table(
    "batches",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String),
    Column("spending_cap_usd", Float),
    Column("spent_usd", Float, nullable=False, default=0),
    Column("dearest_call_usd", Float),
    Column("unpriced", Boolean, nullable=False, default=False),
    Column("created_at", Float, nullable=False),
    Column("parent", String),
    Index("batches_by_created_at", "created_at", "id"),
    Index("batches_by_owner", "owner", "created_at", "id"),
)

# See `blob_pins.py`. `expires` is Unix time.
blob_pins = Table(
    "blob_pins",
    metadata,
    Column("sha256", String, nullable=False),
    Column("holder", String, nullable=False),
    Column("expires", Float, nullable=False),
    *(Index(f"blob_pins_by_{name}", name) for name in ("sha256", "holder", "expires")),
)

# One row with a random id, with which this database marks the blob stores that it writes to.
database_identity = Table("database_identity", metadata, Column("id", String, primary_key=True))
