"""Records the rows of batches, and gives statistics a cache."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    key, id = sa.Text(collation="C"), sa.Uuid(as_uuid=False)
    op.create_table(
        "batches",
        sa.Column("id", id, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("size", "started")),
        sa.Column("workflow", key, nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("name", "started_by")),
        sa.Column("fields", postgresql.JSON(), nullable=False),
        schema="ledgerflow",
    )
    op.create_index("batches_by_workflow", "batches", ["workflow", "id"], schema="ledgerflow")
    op.create_table(
        "batch_rows",
        sa.Column("batch_id", id, primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("run_id", id, nullable=False),
        schema="ledgerflow",
    )
    op.create_table(
        "run_summaries",
        sa.Column("workflow", key, primary_key=True),
        *(sa.Column(name, id, primary_key=True) for name in ("low", "high")),
        sa.Column("subset", key, primary_key=True),
        sa.Column("checksum", sa.Numeric(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        schema="ledgerflow",
    )
