"""The service's tables. Timestamps are Unix time in seconds."""

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, String, Table, Text

from refuto.archive.run_tables import metadata, runs

# A submitter's queries also filter by owner. Composite indexes avoid scanning every run that matches only one filter.
for _first_column, _second_column in (
    *(("owner", name) for name in ("task", "status", "batch", "parent")),
    ("task", "status"),
):
    Index(f"runs_by_{_first_column}_{_second_column}", runs.c[_first_column], runs.c[_second_column], runs.c.id)

service_secret = Table(
    "service_secret",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("value", String, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", String, primary_key=True),
    Column("hash", String, nullable=False, unique=True),
    Column("name", String, nullable=False),
    Column("role", String, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("hash", String, primary_key=True),
    Column("token", String, nullable=False),
    Column("expires", Float, nullable=False),
)

registered_tasks = Table(
    "registered_tasks",
    metadata,
    Column("id", String, primary_key=True),
    Column("spec", String, primary_key=True),
    Column("tree", String, primary_key=True),
    Column("current", Boolean, nullable=False),
    Column("open", Boolean, nullable=False),
    Column("stored", Text, nullable=False),
    Column("info", Text, nullable=False),
)

# The runs whose submitter can read the details: those that were submitted while their task version was open.
open_runs = Table(
    "open_runs",
    metadata,
    Column("run", String, primary_key=True),
    Column("task_spec", String, nullable=False),
    Column("task_tree", String, nullable=False),
    Index("open_runs_by_task_version", "task_spec", "task_tree"),
)

# `retry` replaces `run`, which failed or was cancelled, in `batch`.
run_retries = Table(
    "run_retries",
    metadata,
    Column("run", String, primary_key=True),
    Column("retry", String, nullable=False),
    Column("batch", String),
    *(Index(f"run_retries_by_{name}", name) for name in ("retry", "batch")),
)

# A job's row is deleted when its run is archived, so this table stays about as small as the queue.
jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("created_at", Float, nullable=False),
    Column("task", String, nullable=False),
    Column("batch", String),
    Column("owner", String),
    Column("parent", String),
    Column("status", String, nullable=False),
    Column("cancelling", Boolean, nullable=False),
    Column("worker", String),
    Column("attempts", Integer, nullable=False),
    Column("progress", JSON, nullable=False),
    Column("error", Text),
    Column("job", Text, nullable=False),
    Column("submission_id", String, nullable=False),
    Column("labels", JSON, nullable=False),
    # The job counts against the quota of `requester`, who is not its owner if an admin rejudges a submitter's run.
    Column("requester", String),
    Column("queue_position", Integer, nullable=False, server_default="0"),
    *(Index(f"jobs_by_{name}", name, "id") for name in ("status", "batch", "submission_id")),
)
IS_UNFINISHED = jobs.c.status.in_(("queued", "running"))

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("owner", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("fingerprint", String, nullable=False),
    Column("result", String, nullable=False),
    Index("idempotency_keys_by_result", "result"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("expires", Float, nullable=False),
)

model_replies = Table(
    "model_replies",
    metadata,
    Column("key", String, primary_key=True),
    Column("reply", LargeBinary, nullable=False),
)

model_endpoints = Table(
    "model_endpoints",
    metadata,
    Column("url", String, primary_key=True),
    Column("paused_until", Float, nullable=False),
)

# Model calls in flight. Rows of a worker whose lease has expired are not counted.
model_calls = Table(
    "model_calls",
    metadata,
    Column("id", String, primary_key=True),
    Column("endpoint", String, nullable=False),
    Column("batch", String),
    Column("worker", String, nullable=False),
)
