"""Rows that the engine could not advance, for a reason that will not pass by itself.

The engine leaves such a row alone, shows it to operators, and tries it again once a minute. The entries are in a
table of their own, so that making one needs nothing from the run that is in trouble.
"""

import logging
from datetime import timedelta
from typing import NamedTuple, cast

import psycopg

from ledgerflow.common import outages
from ledgerflow.models.documents import SetAside
from ledgerflow.models.ledger import trails
from ledgerflow.models.ledger.errors import Error, Reason
from ledgerflow.models.ledger.rows import split_path
from ledgerflow.models.postgres.core import (
    Expression,
    Query,
    compiled,
    id_text,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database

log = logging.getLogger(__name__)
CODE = Reason.SET_ASIDE.value
RETRY_SECONDS = 60

# Raw SQL, since dispatch and the read of a run use these too. `a` is an entry, `n` its node and `r` its run.
_ENTRY = "ledgerflow.set_aside a"
_ITS_NODE = "(a.run_id, a.base, a.round) = (n.run_id, n.base, n.round)"
# An entry is current while these stay the same. A later attempt, a repair, a cancel or a deploy changes one.
_POSITION = "concat_ws(' ', r.version, n.ticket, n.status, date_part('epoch', n.due_at))"
_CURRENT = f"""(a.result IS NOT NULL OR a.retry_at > now() - interval '5 min' AND a.position = (
    SELECT {_POSITION} FROM {trails.NODES} n JOIN ledgerflow.runs r ON r.id = n.run_id WHERE {_ITS_NODE}))"""
_PATH = "CASE WHEN a.round = 1 THEN a.base ELSE a.base || '@' || a.round END"

# For queries of the nodes `n`. A row whose result is kept here must not be taken for timed out or abandoned.
# The offset keeps Postgres from making it a join, for which it would read all ready rows and not just the first.
NOT_SET_ASIDE = f"""NOT EXISTS (
    SELECT FROM {_ENTRY} WHERE {_ITS_NODE} AND (a.retry_at > now() OR a.result IS NOT NULL) OFFSET 0)"""
# For queries of the runs `r`: one of its current entries, as the arguments of `as_error`, or NULL.
OF_RUN = (
    f"(SELECT json_build_array({_PATH}, a.base, a.message) FROM {_ENTRY} WHERE a.run_id = r.id AND {_CURRENT} LIMIT 1)"
)


class Result(NamedTuple):
    """What a finished action returned, kept until its run can take it."""

    ticket: int
    payload: str


def as_error(path: str, base: str, message: str) -> Error:
    return Error(code=CODE, message=message, path=path, node=base.rpartition("/")[2])


def _entries() -> "sa.Alias":
    return cast("sa.Alias", tables.set_aside.alias("a"))


def _is_current() -> Expression:
    return sa.literal_column(_CURRENT)


def count() -> "sa.Select[int]":
    return sa.select(sa.func.count()).select_from(_entries()).where(_is_current())


@compiled
def _upsert() -> Query:
    a, n, r = tables.set_aside.c, trails.nodes(), tables.runs.alias("r")
    key = [a.run_id, a.base, a.round]
    entry = (
        sa.select(n.c.run_id, n.c.base, n.c.round, sa.literal_column(_POSITION), param("message"))
        .add_columns(param("ticket", sa.Integer), param("result", sa.Text))
        .add_columns(sa.func.now() + timedelta(seconds=RETRY_SECONDS))
        .join_from(n, r, r.c.id == n.c.run_id)
        .where(n.c.run_id == param("run"), n.c.base == param("base"), n.c.round == param("round"))
    )
    insert = pg.insert(tables.set_aside).from_select(
        [*key, a.position, a.message, a.ticket, a.result, a.retry_at], entry
    )
    new = insert.excluded
    changes = {
        "position": new.position,
        "message": new.message,
        "retry_at": new.retry_at,
        "ticket": sa.func.coalesce(new.ticket, a.ticket),
        "result": sa.func.coalesce(new.result, a.result),
    }
    return insert.on_conflict_do_update(index_elements=key, set_=changes).returning(a.round)


def _key(run_id: str, path: str) -> dict[str, str | int]:
    base, round = split_path(path)
    return {"run": run_id, "base": base, "round": round}


def add(db: Database, run_id: str, path: str, doing: str, error: BaseException, result: Result | None = None) -> None:
    """`doing` completes "Could not ...", as in "fire its deadline"."""
    message = (
        f"{repr(path) if path else 'The run'} is set aside: could not {doing}, because of {outages.describe(error)}. "
        f"{'Its result is kept. ' if result else ''}It is tried again every minute. The log has the details."
    )
    ticket, payload = result or (None, None)
    try:
        added = db.query(_upsert(), {**_key(run_id, path), "message": message, "ticket": ticket, "result": payload})
    except psycopg.Error as refusal:
        raise outages.unavailable(refusal) from None  # If Postgres refuses even this, the row was not the trouble.
    if added:  # Otherwise the run was erased.
        log.error("Run %s: %s", run_id, message, exc_info=error)


def exists(db: Database) -> bool:
    """Whether there is any entry, current or not."""
    return bool(db.query(f"SELECT 1 FROM {_ENTRY} LIMIT 1"))


def every(db: Database, limit: int, where: str = "true", params: dict[str, object] | None = None) -> list[SetAside]:
    """`where` is SQL about the entries `a`."""
    sql = f"""SELECT a.run_id::text, {_PATH}, a.message FROM {_ENTRY}
        WHERE {_CURRENT} AND {where} ORDER BY 1, 2 LIMIT %(limit)s"""
    rows = db.query(sql, {"limit": limit, **(params or {})})
    return [SetAside(run_id=run_id, path=path, message=message) for run_id, path, message in rows]


@compiled
def _retry_now() -> Query:
    a = _entries()
    return sa.update(a).where(_is_current()).values(retry_at=sa.func.now()).returning(a.c.round)


def retry_now(db: Database) -> int:
    return len(db.query(_retry_now()))


def due_runs(db: Database) -> set[str]:
    return {id for (id,) in db.query(f"SELECT run_id::text FROM {_ENTRY} WHERE retry_at <= now()")}


@compiled
def _select_due_results() -> Query:
    a = _entries().c
    return (
        sa.select(id_text(a.run_id), sa.literal_column(_PATH), a.ticket, a.result)
        .where(a.result.is_not(None), a.retry_at <= sa.func.now())
        .order_by(sa.func.random())
        .limit(param("most"))
    )


def due_results(db: Database, most: int) -> list[tuple[str, str, Result]]:
    return [
        (run_id, path, Result(*result)) for run_id, path, *result in db.query(_select_due_results(), {"most": most})
    ]


@compiled
def _delete() -> Query:
    a = tables.set_aside.c
    return sa.delete(tables.set_aside).where(
        a.run_id == param("run"), a.base == param("base"), a.round == param("round")
    )


def remove(db: Database, run_id: str, path: str) -> None:
    db.query(_delete(), _key(run_id, path))


@compiled
def _delete_outdated() -> Query:
    return sa.delete(_entries()).where(_is_current().is_not(sa.true()))


def remove_outdated(db: Database) -> None:
    db.query(_delete_outdated())
