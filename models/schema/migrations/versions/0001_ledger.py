"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text(collation="C"), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
        schema="ledgerflow",
    )
    op.create_table(
        "deliveries",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("webhook", sa.Text(collation="C"), nullable=False),
        sa.Column("topic", sa.Text(collation="C"), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "seq", "webhook"),
        schema="ledgerflow",
    )
    op.create_index("deliveries_due", "deliveries", ["webhook", "due_at"], unique=False, schema="ledgerflow")
    op.create_table(
        "erasures",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("workflow", sa.Text(collation="C"), nullable=False),
        sa.Column("erased_by", sa.Text(collation="C"), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("run_id"),
        schema="ledgerflow",
    )
    op.create_table(
        "events",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("type", sa.Text(collation="C"), nullable=False),
        sa.Column("path", sa.Text(collation="C"), nullable=True),
        sa.Column("data", postgresql.JSON(), nullable=True),
        sa.Column("payload", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "seq"),
        schema="ledgerflow",
    )
    op.create_table(
        "graphs",
        sa.Column("version", sa.Text(collation="C"), nullable=False),
        sa.Column("workflow", sa.Text(collation="C"), nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.Column("registered_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("version"),
        schema="ledgerflow",
    )
    op.create_table(
        "model_limits",
        sa.Column("model", sa.Text(collation="C"), nullable=False),
        sa.Column("state", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("model"),
        schema="ledgerflow",
    )
    op.create_table(
        "nodes",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("lane", sa.Integer(), nullable=False),
        sa.Column("born", sa.Integer(), nullable=False),
        sa.Column("ticket", sa.Integer(), nullable=False),
        sa.Column("token", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("data", sa.Integer(), nullable=True),
        sa.Column("output", sa.Integer(), nullable=True),
        sa.Column("last", sa.Boolean(), nullable=False),
        sa.Column("sent", sa.Boolean(), nullable=False),
        sa.Column("base", sa.Text(collation="C"), nullable=False),
        sa.Column("spec", sa.Text(collation="C"), nullable=False),
        sa.Column("kind", sa.Text(collation="C"), nullable=False),
        sa.Column("status", sa.Text(collation="C"), nullable=False),
        sa.Column("phase", sa.Text(collation="C"), nullable=False),
        sa.Column("parent", sa.Text(collation="C"), nullable=True),
        sa.Column("fan", sa.Text(collation="C"), nullable=True),
        sa.Column("worker", sa.Text(collation="C"), nullable=True),
        sa.Column("route", sa.Text(collation="C"), nullable=True),
        sa.Column("line", sa.Text(collation="C"), nullable=True),
        sa.Column("slot", sa.Text(collation="C"), nullable=True),
        sa.Column("error", postgresql.JSON(), nullable=True),
        sa.Column("state", postgresql.JSON(), nullable=False),
        sa.CheckConstraint(
            "status = ANY ('{pending,running,waiting,waiting_human,unknown,succeeded,failed,skipped,cancelled}'::text[])",
            name="known_status",
        ),
        sa.PrimaryKeyConstraint("run_id", "base", "round"),
        schema="ledgerflow",
    )
    op.create_index(
        "nodes_by_slot",
        "nodes",
        ["slot", "born"],
        unique=False,
        schema="ledgerflow",
        postgresql_where=sa.text("slot IS NOT NULL AND (sent OR status <> 'pending')"),
    )
    op.create_index(
        "nodes_due",
        "nodes",
        ["status", "due_at"],
        unique=False,
        schema="ledgerflow",
        postgresql_where=sa.text("sent OR status = ANY ('{running,waiting,waiting_human,unknown}'::text[])"),
    )
    op.create_index(
        "nodes_ready",
        "nodes",
        ["route", "rank", "line", "due_at"],
        unique=False,
        schema="ledgerflow",
        postgresql_where=sa.text("status = 'pending' AND NOT sent"),
    )
    op.create_table(
        "processes",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("role", sa.Text(collation="C"), nullable=False),
        sa.Column("host", sa.Text(collation="C"), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=False),
        sa.Column("identity", postgresql.JSONB(), nullable=False),
        sa.Column("routes", postgresql.JSONB(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.Text(collation="C"), nullable=False),
        sa.CheckConstraint("status = ANY ('{alive,draining,expired,exited}'::text[])", name="known_status"),
        sa.PrimaryKeyConstraint("id"),
        schema="ledgerflow",
    )
    op.create_table(
        "refused_starts",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("workflow", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("input", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        schema="ledgerflow",
    )
    op.create_table(
        "releases",
        sa.Column("digest", sa.Text(collation="C"), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
        schema="ledgerflow",
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("rev", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("active", sa.Integer(), nullable=False),
        sa.Column("human", sa.Integer(), nullable=False),
        sa.Column("output", sa.Integer(), nullable=True),
        sa.Column("workflow", sa.Text(collation="C"), nullable=False),
        sa.Column("version", sa.Text(collation="C"), nullable=False),
        sa.Column("trace_id", sa.Text(collation="C"), nullable=False),
        sa.Column("tenant", sa.Text(collation="C"), nullable=False),
        sa.Column("status", sa.Text(collation="C"), nullable=False),
        sa.Column("key", sa.Text(collation="C"), nullable=True),
        sa.Column("input_digest", sa.Text(collation="C"), nullable=True),
        sa.Column("reason", sa.Text(collation="C"), nullable=True),
        sa.Column("error", postgresql.JSON(), nullable=True),
        sa.Column("state", postgresql.JSON(), nullable=False),
        sa.CheckConstraint(
            "status = ANY ('{pending,running,waiting,waiting_human,cancelling,completed,failed,cancelled}'::text[])",
            name="known_status",
        ),
        sa.PrimaryKeyConstraint("id"),
        schema="ledgerflow",
    )
    op.create_index(
        "runs_by_key",
        "runs",
        ["key", "workflow"],
        unique=True,
        schema="ledgerflow",
        postgresql_where=sa.text("key IS NOT NULL"),
    )
    op.create_index("runs_by_status", "runs", ["status", "id"], unique=False, schema="ledgerflow")
    op.create_index("runs_by_workflow", "runs", ["workflow", "id"], unique=False, schema="ledgerflow")
    op.create_index(
        "runs_live",
        "runs",
        ["version", "id"],
        unique=False,
        schema="ledgerflow",
        postgresql_where=sa.text("ended_at IS NULL"),
    )
    op.create_table(
        "schedules",
        sa.Column("workflow", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("digest", sa.Text(collation="C"), nullable=False),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("input", sa.Text(), nullable=False),
        sa.Column("missed", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("workflow", "name"),
        schema="ledgerflow",
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("roles", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("groups", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("digest"),
        schema="ledgerflow",
    )
    op.create_table(
        "webhooks",
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("topics", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        schema="ledgerflow",
    )
    op.create_table(
        "artifacts",
        sa.Column("run_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("path", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("digest", sa.Text(collation="C"), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["digest"],
            ["ledgerflow.blobs.digest"],
        ),
        sa.PrimaryKeyConstraint("run_id", "path", "name", "digest"),
        schema="ledgerflow",
    )
    op.create_index("artifacts_by_digest", "artifacts", ["digest"], unique=False, schema="ledgerflow")
    op.create_table(
        "workflows",
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("version", sa.Text(collation="C"), nullable=False),
        sa.ForeignKeyConstraint(
            ["version"],
            ["ledgerflow.graphs.version"],
        ),
        sa.PrimaryKeyConstraint("name"),
        schema="ledgerflow",
    )
    # Room for in-page updates, and vacuums that keep up with churn however many ended rows there are.
    for table in ("runs", "nodes"):
        op.execute(
            f"ALTER TABLE ledgerflow.{table} SET (fillfactor = 85,"
            " autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000)"
        )
