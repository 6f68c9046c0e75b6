"""Lets a token be limited to workflows and tenants. Existing ones get `view`, which every role used to include."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("workflows", "tenants"):
        op.add_column("tokens", sa.Column(name, sa.ARRAY(sa.Text()), nullable=True), schema="ledgerflow")
    op.execute("UPDATE ledgerflow.tokens SET roles = array_prepend('view', roles) WHERE 'view' <> ALL (roles)")
    op.create_index(
        "events_by_starter",
        "events",
        [sa.text("(data ->> 'by'::text)"), "run_id"],
        schema="ledgerflow",
        postgresql_where=sa.text("seq = 1"),
    )
