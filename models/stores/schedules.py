"""The stored schedules. Workers declare them, and a schedule fires only while a live worker still does."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.ledger.set_aside import RETRY_SECONDS
from ledgerflow.models.postgres.core import (
    Expression,
    Query,
    compiled,
    param,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import json_key
from ledgerflow.models.stores.processes import ALIVE, ProcessIdentity
from ledgerflow.models.values import payloads

_DIGESTS = f"identity->'{json_key(ProcessIdentity, 'schedules')}'"
_DECLARED = f"EXISTS (SELECT FROM ledgerflow.processes WHERE {ALIVE} AND {_DIGESTS} ? s.digest)"
_SELECT = f"""SELECT workflow, name, cron, zone, input, missed, date_part('epoch', due_at), {_DECLARED}, error
    FROM ledgerflow.schedules s"""
_UPSERT = """
    INSERT INTO ledgerflow.schedules AS s (workflow, name, cron, zone, input, missed, digest, due_at)
    VALUES (%s, %s, %s, %s, %s, %s, %s, to_timestamp(%s))
    ON CONFLICT (workflow, name) DO UPDATE SET cron = excluded.cron, zone = excluded.zone, input = excluded.input,
        missed = excluded.missed, digest = excluded.digest, error = NULL, retry_at = NULL,
        due_at = CASE WHEN (s.cron, s.zone) = (excluded.cron, excluded.zone) THEN s.due_at ELSE excluded.due_at END"""


class Definition(NamedTuple):
    workflow: str
    name: str
    cron: str
    zone: str
    input: str
    missed: str

    @property
    def digest(self) -> str:
        return payloads.digest(self)


class Stored(NamedTuple):
    definition: Definition
    due_at: float
    declared: bool
    error: str | None  # Why it is set aside.


def adopt(db: Database, graph: Graph, definitions: Sequence[Definition], *, promote: bool = False) -> None:
    """Replace a workflow's schedules, unless this code is old: its graph is not current, or it was seen before."""
    release = payloads.digest([graph.version, *sorted(one.digest for one in definitions)])
    ticks = [_first_tick(one, db.now()) for one in definitions]
    with db.transaction() as conn:
        current = conn.execute("SELECT version FROM ledgerflow.workflows WHERE name = %s FOR UPDATE", (graph.workflow,))
        is_current = current.fetchall() == [(graph.version,)]
        is_new = conn.execute("INSERT INTO ledgerflow.releases VALUES (%s) ON CONFLICT DO NOTHING", (release,)).rowcount
        if is_current and (is_new or promote):
            names = [one.name for one in definitions]
            conn.execute(
                "DELETE FROM ledgerflow.schedules WHERE workflow = %s AND name <> ALL (%s)", (graph.workflow, names)
            )
            for one, tick in zip(definitions, ticks, strict=True):
                conn.execute(_UPSERT, (*one, one.digest, tick))


def every(db: Database) -> list[Stored]:
    return [Stored(Definition(*row[:6]), *row[6:]) for row in db.query(f"{_SELECT} ORDER BY workflow, name")]


def due(db: Database, now: float) -> list[Stored]:
    where = f"due_at <= to_timestamp(%s) AND (retry_at IS NULL OR retry_at <= now()) AND {_DECLARED}"
    # A paused workflow's ticks stay due, so on its resume each schedule treats them as `missed` says.
    where += " AND workflow NOT IN (SELECT workflow FROM ledgerflow.pauses)"
    rows = db.query(f"{_SELECT} WHERE {where}", (now,))
    return [Stored(Definition(*row[:6]), *row[6:]) for row in rows]


def _update_unless_locked(**changes: Expression) -> Query:
    """A locked row is left for the next poll. That starts no run twice, since each tick's run has a key."""
    s = tables.schedules.c
    unlocked = (
        sa.select(s.workflow, s.name)
        .where(s.workflow == param("workflow"), s.name == param("name"), s.digest == param("digest"))
        .with_for_update(key_share=True, skip_locked=True)
        .correlate(None)
    )
    return (
        sa.update(tables.schedules).where(sa.tuple_(s.workflow, s.name) == unlocked.scalar_subquery()).values(changes)
    )


def _key(definition: Definition) -> dict[str, str]:
    return {"workflow": definition.workflow, "name": definition.name, "digest": definition.digest}


@compiled
def _advance() -> Query:
    due_at = sa.func.greatest(tables.schedules.c.due_at, sa.func.to_timestamp(param("tick")))
    return _update_unless_locked(due_at=due_at, error=sa.null(), retry_at=sa.null())


def advance(db: Database, definition: Definition, tick: float) -> None:
    db.query(_advance(), {**_key(definition), "tick": tick})


@compiled
def _set_aside() -> Query:
    return _update_unless_locked(error=param("error"), retry_at=sa.func.now() + timedelta(seconds=RETRY_SECONDS))


def set_aside(db: Database, definition: Definition, error: str) -> None:
    db.query(_set_aside(), {**_key(definition), "error": error})


@compiled
def _retry_now() -> Query:
    s = tables.schedules.c
    return sa.update(tables.schedules).where(s.error.is_not(None)).values(retry_at=sa.func.now()).returning(s.name)


def retry_now(db: Database) -> int:
    return len(db.query(_retry_now()))


def _first_tick(definition: Definition, now: float) -> float:
    from ledgerflow.models.stores.cron import Cron  # Only those who have schedules load the parser.

    return Cron(definition.cron, definition.zone).after(now)
