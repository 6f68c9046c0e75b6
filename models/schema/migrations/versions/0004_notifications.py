"""Lets an address in the webhooks' table be a channel for notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for column in (
        sa.Column("service", sa.Text()),
        sa.Column("language", sa.Text()),
        sa.Column("groups", sa.ARRAY(sa.Text())),
        sa.Column("quiet_until", sa.DateTime(timezone=True)),
        sa.Column("pause", sa.Float()),
    ):
        op.add_column("webhooks", column, schema="ledgerflow")
