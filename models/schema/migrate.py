"""Brings a database up to this release's schema."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from ledgerflow.common.errors import LedgerUnavailable
from ledgerflow.models.postgres.database import connect
from ledgerflow.models.schema.tables import SCHEMA


def engine(url: str) -> sa.Engine:
    def open_connection() -> object:
        conn = connect(url)
        conn.autocommit, conn.prepare_threshold = False, None
        return conn

    return sa.create_engine("postgresql+psycopg://", creator=open_connection, poolclass=sa.NullPool)


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(url: str) -> None:
    """Safe to repeat, and to run from several hosts at once."""
    try:
        with engine(url).begin() as connection:
            if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) != "UTF8":
                raise LedgerUnavailable(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")
            connection.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('ledgerflow.migrate'))"))
            if connection.scalar(sa.text(f"SELECT to_regnamespace('{SCHEMA}')")) is None:
                connection.execute(sa.schema.CreateSchema(SCHEMA))
            command.upgrade(alembic_config(connection), "head")
    except sa.exc.DBAPIError as error:
        raise LedgerUnavailable(f"The migration failed and changed nothing: {error.orig}") from None
    except CommandError as error:
        raise LedgerUnavailable(f"A newer release migrated this database ({error}). Upgrade ledgerflow.") from None
