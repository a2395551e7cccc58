"""Create the tables of the review queue and the service."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.types import TypeEngine

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _review()
    _access()
    _jobs()
    _models()
    for first, second in (*(("owner", name) for name in ("task", "status", "batch", "parent")), ("task", "status")):
        op.create_index(f"runs_by_{first}_{second}", "runs", [first, second, "id"])


def _keys(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.String, primary_key=True) for name in names]


def _required(**types: type[TypeEngine[Any]]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: type[TypeEngine[Any]]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _review() -> None:
    op.create_table(
        "review_items",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run", sa.String, sa.ForeignKey("runs.id"), nullable=False),
        *_required(criterion=sa.String, text=sa.Text, reasons=sa.JSON, state=sa.String),
        *_optional(appeal=sa.Text, decision=sa.Float, leased_to=sa.String, leased_until=sa.Float),
        sa.UniqueConstraint("run", "criterion", name="review_items_by_run"),
    )
    op.create_index("review_items_by_state", "review_items", ["state", "id"])
    op.create_table(
        "labels",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("item", sa.Integer, sa.ForeignKey("review_items.id"), nullable=False),
        *_required(reviewer=sa.String, label=sa.String, note=sa.Text, final=sa.Boolean, created_at=sa.Float),
    )
    op.create_index("labels_by_item", "labels", ["item"])
    op.create_table(
        "reviewed_runs",
        sa.Column("run", sa.String, sa.ForeignKey("runs.id"), primary_key=True),
        *_optional(scores=sa.JSON),
    )


def _access() -> None:
    op.create_table("service_secret", sa.Column("id", sa.Integer, primary_key=True), *_required(value=sa.String))
    op.create_table(
        "tokens", *_keys("id"), *_required(hash=sa.String, name=sa.String, role=sa.String), sa.UniqueConstraint("hash")
    )
    op.create_table("sessions", *_keys("hash"), *_required(token=sa.String, expires=sa.Float))
    op.create_table(
        "registered_tasks",
        *_keys("id", "spec", "tree"),
        *_required(current=sa.Boolean, open=sa.Boolean, stored=sa.Text, info=sa.Text),
    )


def _jobs() -> None:
    op.create_table(
        "batches",
        *_keys("id"),
        *_required(owner=sa.String, spent_usd=sa.Float, unpriced=sa.Boolean),
        *_optional(spending_cap_usd=sa.Float, dearest_call_usd=sa.Float),
    )
    op.create_table(
        "jobs",
        *_keys("id"),
        *_required(created_at=sa.Float, task=sa.String, status=sa.String, cancelling=sa.Boolean, attempts=sa.Integer),
        *_optional(batch=sa.String, owner=sa.String, parent=sa.String, worker=sa.String, error=sa.Text),
        *_required(progress=sa.JSON, job=sa.Text),
    )
    for name in ("status", "batch"):
        op.create_index(f"jobs_by_{name}", "jobs", [name, "id"])
    op.create_table("idempotency_keys", *_keys("owner", "key"), *_required(fingerprint=sa.String, result=sa.String))
    op.create_table("workers", *_keys("id"), *_required(expires=sa.Float))


def _models() -> None:
    op.create_table("model_replies", *_keys("key"), *_required(reply=sa.LargeBinary))
    op.create_table("model_endpoints", *_keys("url"), *_required(paused_until=sa.Float))
    op.create_table(
        "model_calls", *_keys("id"), *_required(endpoint=sa.String, worker=sa.String), *_optional(batch=sa.String)
    )
