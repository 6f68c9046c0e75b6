"""Gives the ledger an identity."""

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
