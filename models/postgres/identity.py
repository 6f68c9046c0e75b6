"""The random id that tells this ledger from any other, such as one that shares its Redis."""

from ledgerflow.models.postgres.database import Database


def ledger_id(db: Database) -> str:
    """32 hex digits. A ledger that was emptied, as the test kit does, gets new ones."""
    while not (rows := db.query("SELECT replace(id::text, '-', '') FROM ledgerflow.identity")):
        db.query("INSERT INTO ledgerflow.identity DEFAULT VALUES ON CONFLICT DO NOTHING")
    return str(rows[0][0])
