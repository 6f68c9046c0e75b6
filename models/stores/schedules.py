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
    epoch,
    json_value,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.stores.processes import ProcessIdentity, is_alive
from ledgerflow.models.values import payloads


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


@compiled
def _lock_workflow() -> Query:
    w = tables.workflows.c
    return sa.select(w.version).where(w.name == param("workflow")).with_for_update()


@compiled
def _insert_release() -> Query:
    return pg.insert(tables.releases).values(digest=param("digest")).on_conflict_do_nothing()


@compiled
def _delete_others() -> Query:
    s = tables.schedules.c
    return sa.delete(tables.schedules).where(s.workflow == param("workflow"), s.name != sa.all_(param("names")))


@compiled
def _upsert() -> Query:
    s = tables.schedules.c
    given = {name: param(name) for name in (*Definition._fields, "digest")}
    insert = pg.insert(tables.schedules).values(**given, due_at=sa.func.to_timestamp(param("tick")))
    new = insert.excluded
    due_at = sa.case(((s.cron == new.cron) & (s.zone == new.zone), s.due_at), else_=new.due_at)
    replaced = {name: new[name] for name in ("cron", "zone", "input", "missed", "digest")}
    return insert.on_conflict_do_update(
        index_elements=[s.workflow, s.name],
        set_={**replaced, "due_at": due_at, "error": sa.null(), "retry_at": sa.null()},
    )


def adopt(db: Database, graph: Graph, definitions: Sequence[Definition], *, promote: bool = False) -> None:
    """Replace a workflow's schedules, unless this code is old: its graph is not current, or it was seen before."""
    release = payloads.digest([graph.version, *sorted(one.digest for one in definitions)])
    ticks = [_first_tick(one, db.now()) for one in definitions]
    with db.transaction() as conn:
        is_current = conn.execute(_lock_workflow(), {"workflow": graph.workflow}).fetchall() == [(graph.version,)]
        is_new = conn.execute(_insert_release(), {"digest": release}).rowcount
        if is_current and (is_new or promote):
            conn.execute(_delete_others(), {"workflow": graph.workflow, "names": [one.name for one in definitions]})
            for one, tick in zip(definitions, ticks, strict=True):
                conn.execute(_upsert(), {**one._asdict(), "digest": one.digest, "tick": tick})


@compiled
def _select(*, only_due: bool) -> Query:
    s = tables.schedules.c
    digests = json_value(tables.processes.c.identity, ProcessIdentity, "schedules")
    declared = sa.exists().where(is_alive(), digests.bool_op("?")(s.digest)).correlate(tables.schedules)
    select = sa.select(*(s[name] for name in Definition._fields), epoch(s.due_at), declared, s.error)
    if not only_due:
        return select.order_by(s.workflow, s.name)
    not_set_aside = s.retry_at.is_(None) | (s.retry_at <= sa.func.now())
    return select.where(s.due_at <= sa.func.to_timestamp(param("now")), not_set_aside, declared)


def every(db: Database) -> list[Stored]:
    return [Stored(Definition(*row[:6]), *row[6:]) for row in db.query(_select(only_due=False))]


def due(db: Database, now: float) -> list[Stored]:
    return [Stored(Definition(*row[:6]), *row[6:]) for row in db.query(_select(only_due=True), {"now": now})]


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
