"""Indexes the open approvals and questions by deadline."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_index(
        "nodes_inbox",
        "nodes",
        [sa.text("((state ->> 'deadline')::double precision)"), "run_id", "born"],
        schema="ledgerflow",
        postgresql_where=sa.text("status = 'waiting_human'"),
    )
