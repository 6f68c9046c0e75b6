"""Indexes that find ready rows by their time, and a run's signals by their key or address."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.execute(
        "CREATE INDEX nodes_arrived ON ledgerflow.nodes (due_at) WHERE status = 'pending' AND NOT sent AND ticket > 0"
    )
    op.execute(
        "CREATE INDEX signals_by_key ON ledgerflow.events ((run_id::text), hashtext(data->>'key'))"
        " WHERE type = 'signal.received' AND data->>'key' IS NOT NULL"
    )
    op.execute(
        "CREATE INDEX signals_by_address ON ledgerflow.events ((run_id::text), type, hashtext(data->>'name'), seq)"
        " WHERE type = ANY ('{signal.taken,signal.refused}'::text[]) OR type = 'signal.received' AND data->>'queued' IS NOT NULL"
    )
