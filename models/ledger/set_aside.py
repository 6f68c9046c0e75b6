"""Rows that the engine could not advance, for a reason that will not pass by itself.

The engine leaves such a row alone, shows it to operators, and tries it again once a minute. The entries are in a
table of their own, so that making one needs nothing from the run that is in trouble.
"""

import logging
from typing import Any, NamedTuple

import psycopg

from ledgerflow.common import outages
from ledgerflow.models.ledger.rows import split_path
from ledgerflow.models.postgres.database import Database

log = logging.getLogger(__name__)
CODE = "set_aside"
RETRY_SECONDS = 60

_ENTRY = "ledgerflow.set_aside a"
_ITS_NODE = "(a.run_id, a.base, a.round) = (n.run_id, n.base, n.round)"
# Whatever moves a row on changes one of these: a later try, a repair, a cancel or a deploy.
_POSITION = "concat_ws(' ', r.version, n.ticket, n.status, date_part('epoch', n.due_at))"
_CURRENT = f"""(a.result IS NOT NULL OR a.retry_at > now() - interval '5 min' AND a.position = (
    SELECT {_POSITION} FROM ledgerflow.nodes n JOIN ledgerflow.runs r ON r.id = n.run_id WHERE {_ITS_NODE}))"""
_PATH = "CASE WHEN a.round = 1 THEN a.base ELSE a.base || '@' || a.round END"

# For queries of the nodes `n`. A row whose result is kept here must not be taken for timed out or abandoned.
# The offset keeps Postgres from making it a join, for which it would read all ready rows and not just the first.
NOT_SET_ASIDE = f"""NOT EXISTS (
    SELECT FROM {_ENTRY} WHERE {_ITS_NODE} AND (a.retry_at > now() OR a.result IS NOT NULL) OFFSET 0)"""
# For queries of the runs `r`: the error to show for one, or NULL.
RUN_ERROR = f"""(SELECT json_build_object('code', '{CODE}', 'message', a.message, 'path', {_PATH},
        'node', regexp_replace(a.base, '.*/', '')) FROM {_ENTRY} WHERE a.run_id = r.id AND {_CURRENT} LIMIT 1)"""
COUNT = f"SELECT count(*) FROM {_ENTRY} WHERE {_CURRENT}"

_ADD = f"""
    INSERT INTO ledgerflow.set_aside AS a (run_id, base, round, position, message, ticket, result, retry_at)
    SELECT n.run_id, n.base, n.round, {_POSITION}, %s, %s::int, %s::text, now() + interval '{RETRY_SECONDS} s'
    FROM ledgerflow.nodes n JOIN ledgerflow.runs r ON r.id = n.run_id
    WHERE n.run_id = %s AND n.base = %s AND n.round = %s
    ON CONFLICT (run_id, base, round) DO UPDATE SET position = excluded.position, message = excluded.message,
        retry_at = excluded.retry_at, ticket = coalesce(excluded.ticket, a.ticket),
        result = coalesce(excluded.result, a.result)
    RETURNING 1"""


class Result(NamedTuple):
    """What a finished action returned, kept until its run can take it."""

    ticket: int
    payload: str


def add(db: Database, run_id: str, path: str, doing: str, error: BaseException, result: Result | None = None) -> None:
    """`doing` completes "Could not ...", as in "fire its deadline"."""
    message = (
        f"{repr(path) if path else 'The run'} is set aside: could not {doing}, because of {outages.describe(error)}. "
        f"{'Its result is kept. ' if result else ''}It is tried again every minute. The log has the details."
    )
    try:
        added = db.query(_ADD, (message, *(result or (None, None)), run_id, *split_path(path)))
    except psycopg.Error as refusal:
        raise outages.unavailable(refusal) from None  # If Postgres refuses even this, the row was not the trouble.
    if added:  # Otherwise the run was erased.
        log.error("Run %s: %s", run_id, message, exc_info=error)


def every(db: Database, limit: int) -> list[dict[str, Any]]:
    sql = f"SELECT run_id::text, {_PATH}, message FROM {_ENTRY} WHERE {_CURRENT} ORDER BY 1, 2 LIMIT %s"
    return [dict(zip(("run_id", "path", "message"), row, strict=True)) for row in db.query(sql, (limit,))]


def retry_now(db: Database) -> int:
    return len(db.query(f"UPDATE {_ENTRY} SET retry_at = now() WHERE {_CURRENT} RETURNING 1"))


def due_runs(db: Database) -> set[str]:
    return {id for (id,) in db.query(f"SELECT run_id::text FROM {_ENTRY} WHERE retry_at <= now()")}


def due_results(db: Database, most: int) -> list[tuple[str, str, Result]]:
    sql = f"""SELECT run_id::text, {_PATH}, ticket, result FROM {_ENTRY}
        WHERE result IS NOT NULL AND retry_at <= now() ORDER BY random() LIMIT %s"""
    return [(run_id, path, Result(*result)) for run_id, path, *result in db.query(sql, (most,))]


def remove(db: Database, run_id: str, path: str) -> None:
    db.query(f"DELETE FROM {_ENTRY} WHERE run_id = %s AND base = %s AND round = %s", (run_id, *split_path(path)))


def remove_outdated(db: Database) -> None:
    db.query(f"DELETE FROM {_ENTRY} WHERE {_CURRENT} IS NOT TRUE")
