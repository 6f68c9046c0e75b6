"""Starts that came through the broker and were refused. Their senders are gone, so operators must see them."""

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import documents
from ledgerflow.models.values import payloads


def record(
    db: Database, task_id: str, workflow: object, key: object, input: str | None, error: LedgerflowError
) -> None:
    row = [task_id[:255], str(workflow)[:255], None if key is None else str(key)[:255], input, error.code, str(error)]
    db.query(
        "INSERT INTO ledgerflow.refused_starts (id, workflow, key, input, code, message, at)"
        " VALUES (%s, %s, %s, %s, %s, %s, now()) ON CONFLICT DO NOTHING",
        tuple(payloads.storable(row)),
    )


def latest(db: Database, limit: int) -> list[documents.Document]:
    """Without their inputs, which fit no schema that could say what in them is secret."""
    sql = "SELECT date_part('epoch', at), id, workflow, key, code, message FROM ledgerflow.refused_starts"
    rows = db.query(f"{sql} ORDER BY at DESC LIMIT %s", (limit,))
    names = ("id", "workflow", "key", "code", "message")
    return [{"at": documents.time(at), **dict(zip(names, rest, strict=True))} for at, *rest in rows]
