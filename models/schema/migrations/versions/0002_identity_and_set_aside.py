"""Gives the ledger an identity and a place for rows and schedules that are set aside, and lets graphs be pruned."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "identity",
        sa.Column("single", sa.Boolean(), server_default="true", nullable=False),
        sa.Column("id", sa.Uuid(as_uuid=False), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.CheckConstraint("single", name="one_row"),
        sa.PrimaryKeyConstraint("single"),
        schema="ledgerflow",
    )
    op.execute("INSERT INTO ledgerflow.identity DEFAULT VALUES")
    op.create_table(
        "set_aside",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("base", sa.Text(collation="C"), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("position", sa.Text(collation="C"), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("retry_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ticket", sa.Integer(), nullable=True),
        sa.Column("result", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "base", "round"),
        schema="ledgerflow",
    )
    op.add_column("schedules", sa.Column("error", sa.Text(), nullable=True), schema="ledgerflow")
    op.add_column("schedules", sa.Column("retry_at", sa.DateTime(timezone=True), nullable=True), schema="ledgerflow")
    op.alter_column("graphs", "graph", nullable=True, schema="ledgerflow")
    op.add_column(
        "graphs",
        sa.Column("published_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        schema="ledgerflow",
    )
    op.create_index(
        "nodes_unsettled",
        "nodes",
        ["run_id"],
        schema="ledgerflow",
        postgresql_where=sa.text("""status = 'failed' AND strpos(state::text, '"unsettled"') > 0"""),
    )
