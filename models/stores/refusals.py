"""Starts that came through the broker and were refused. Their senders are gone, so operators must see them."""

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.models.documents import RefusedStart
from ledgerflow.models.documents.base import time
from ledgerflow.models.postgres.core import Query, compiled, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.scope import EVERYTHING, Scope
from ledgerflow.models.values import payloads


@compiled
def _insert() -> Query:
    given = {name: param(name) for name in ("id", "workflow", "key", "input", "code", "message")}
    return pg.insert(tables.refused_starts).values(**given, at=sa.func.now()).on_conflict_do_nothing()


def record(
    db: Database, task_id: str, workflow: object, key: object, input: str | None, error: LedgerflowError
) -> None:
    row = {
        "id": task_id[:255],
        "workflow": str(workflow)[:255],
        "key": None if key is None else str(key)[:255],
        "input": input,
        "code": error.code,
        "message": str(error),
    }
    db.query(_insert(), payloads.storable(row))


def latest(db: Database, limit: int, scope: Scope = EVERYTHING) -> list[RefusedStart]:
    """Their inputs are left out: these fit no schema, so nothing says which of their fields are secret."""
    if scope.tenants is not None or scope.started_by is not None:
        return []  # A refused start has neither on record.
    sql = f"""SELECT date_part('epoch', at), id, workflow, key, code, message
        FROM ledgerflow.refused_starts s WHERE {scope.sql("s")} ORDER BY at DESC LIMIT %(limit)s"""
    return [
        RefusedStart(at=time(at), id=id, workflow=workflow, key=key, code=code, message=message)
        for at, id, workflow, key, code, message in db.query(sql, {"limit": limit, **scope.params})
    ]
