"""Alembic's entry point. `migrate.py` hands it an open connection."""

from alembic import context

from ledgerflow.models.schema.tables import SCHEMA, metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, version_table_schema=SCHEMA
)
with context.begin_transaction():
    context.run_migrations()
