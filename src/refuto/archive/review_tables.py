"""The tables for human review. A review belongs to a submission, and never modifies the record of a run."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    String,
    Table,
    Text,
    UniqueConstraint,
)

from refuto.archive.run_tables import metadata

# `state` and `decision` are derived from the item's labels. They are stored so that queries need not compute them.
# `run` is the run whose evidence the item shows.
review_items = Table(
    "review_items",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", String, ForeignKey("runs.id"), nullable=False),
    Column("criterion", String, nullable=False),
    Column("text", Text, nullable=False),
    Column("reasons", JSON, nullable=False),
    Column("appeal", Text),
    Column("state", String, nullable=False),
    Column("decision", Float),
    Column("leased_to", String),
    Column("leased_until", Float),
    Column("submission_id", String, nullable=False),
    Column("task", String, nullable=False),
    Column("required_reviews", Integer, nullable=False),
    Column("revision", Integer, nullable=False, server_default="0"),
    UniqueConstraint("run", "criterion", name="review_items_by_run"),
    UniqueConstraint("submission_id", "criterion", name="review_items_by_submission"),
    Index("review_items_by_task", "task", "state", "id"),
    Index("review_items_by_state", "state", "id"),
)

# An import edits a label by adding a row whose `replaces` is the id of the label's first version.
labels = Table(
    "labels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("item", Integer, ForeignKey("review_items.id"), nullable=False),
    Column("reviewer", String, nullable=False),
    Column("label", String, nullable=False),
    Column("note", Text, nullable=False),
    Column("final", Boolean, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("run", String, nullable=False),
    Column("replaces", Integer),
    Column("imported_by", String),
    Index("labels_by_item", "item"),
    Index("labels_by_reviewer", "reviewer", "item"),
)

# One row, with the `REFUTO_REVIEWS` of the service that started last.
review_policy = Table(
    "review_policy",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("required_reviews", Integer, nullable=False),
)

review_assignments = Table(
    "review_assignments",
    metadata,
    Column("item", Integer, ForeignKey("review_items.id"), primary_key=True),
    Column("reviewer", String, primary_key=True),
    Index("review_assignments_by_reviewer", "reviewer", "item"),
)

# `criterion` is null for an appeal of the whole run.
appeals = Table(
    "appeals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("submission_id", String, nullable=False),
    Column("run", String, nullable=False),
    Column("appellant", String),
    Column("criterion", String),
    Column("note", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    Index("appeals_by_submission", "submission_id"),
)

appeal_items = Table(
    "appeal_items",
    metadata,
    Column("appeal", Integer, ForeignKey("appeals.id"), primary_key=True),
    Column("item", Integer, ForeignKey("review_items.id"), primary_key=True),
    Column("points_before", Float),
    Column("points_after", Float),
    Column("resolved_at", Float),
    Index("appeal_items_by_item", "item"),
)
