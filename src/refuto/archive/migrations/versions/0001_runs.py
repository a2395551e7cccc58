"""Create the table of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in ("task", "kind", "submission", "status", "models")),
        *(sa.Column(name, sa.String) for name in ("batch", "owner", "parent")),
        sa.Column("scores", sa.JSON),
        sa.Column("disputed", sa.Integer, nullable=False),
        sa.Column("cost_usd", sa.Float),
        sa.Column("record", sa.Text, nullable=False),
    )
    for name in ("task", "status", "batch", "owner", "parent"):
        op.create_index(f"runs_by_{name}", "runs", [name, "id"])
