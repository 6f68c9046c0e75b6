"""Lets runs be found by label, reason, failed node, tenant, trace, version and short id."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_TRACE = "(CASE WHEN trace_id ~ '^..-.{32}-.{16}-..' THEN lower(substr(trace_id, 4, 32)) ELSE trace_id END)"
_INDEXES = {
    "runs_by_reason": ("(reason, id) INCLUDE (workflow, status, failed_node)", "reason IS NOT NULL"),
    "runs_by_node": ("(failed_node, id) INCLUDE (workflow, status, reason)", "failed_node IS NOT NULL"),
    "runs_failed": ("(ended_at) INCLUDE (workflow, failed_node, reason, id)", "status = 'failed'"),
    "runs_by_tenant": ("(tenant, id)", "tenant <> ''"),
    "runs_by_trace": (f"({_TRACE}, id)", "substr(trace_id, 20, 12) <> right(id::text, 12)"),
    "runs_ended": ("(version, id)", "ended_at IS NOT NULL"),
    "runs_by_short_id": ("(substr(uuid_send(id), 13))", "ended_at IS NOT NULL"),
}


def upgrade() -> None:
    op.create_table(
        "labels",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("value", sa.Text(collation="C"), nullable=False),
        sa.PrimaryKeyConstraint("value", "run_id", "name"),
        schema="ledgerflow",
    )
    op.create_index("labels_by_run", "labels", ["run_id"], schema="ledgerflow")
    op.create_index("batch_rows_by_run", "batch_rows", ["batch_id", "run_id"], schema="ledgerflow")
    op.add_column("runs", sa.Column("failed_node", sa.Text(collation="C"), nullable=True), schema="ledgerflow")
    # Only runs with an error are written. `->>` would raise on a NUL or a lone surrogate anywhere in it.
    op.execute(
        r"""UPDATE ledgerflow.runs SET failed_node =
            regexp_replace(error::text, '\\u(0000|d[89a-f][0-9a-f]{2})', '\\ufffd', 'gi')::json->>'node'
        WHERE error IS NOT NULL AND ended_at IS NOT NULL"""
    )
    for name, (columns, rows) in _INDEXES.items():
        op.execute(f"CREATE INDEX {name} ON ledgerflow.runs {columns} WHERE {rows}")
    op.execute("ANALYZE ledgerflow.runs")
