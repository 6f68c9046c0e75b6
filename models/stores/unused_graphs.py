"""Prunes the graphs that no run, worker or workflow refers to.

A start writes its run without locking its graph, since every start would queue on that one row. So a graph must have
been out of use for long enough that nobody is about to start a run of it, and the writes under way must end first.
"""

import time

from ledgerflow.models.postgres.core import Expression, Query, compiled, param, sa, tables
from ledgerflow.models.postgres.database import Database

LEAST_UNUSED_SECONDS = 86_400
WRITER_SECONDS = 2  # How long to wait for the transactions that are writing runs.

_WRITERS = """SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'ledgerflow.runs'::regclass AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def prune(db: Database, before: float) -> None:
    """Those that have been unused since `before`. While a transaction that wrote runs stays open, none is pruned."""
    params = {"cutoff": min(before, db.now() - LEAST_UNUSED_SECONDS)}
    if db.query(_select_any(), params) and _writers_end(db):
        db.query(_clear(), params)


def _writers_end(db: Database) -> bool:
    """Wait for those that are writing runs now. A user's transaction may hold a new run that no one else sees yet."""
    writers, deadline = set(db.query(_WRITERS)), time.monotonic() + WRITER_SECONDS
    while writers and time.monotonic() < deadline:
        time.sleep(0.02)
        writers &= set(db.query(_WRITERS))
    return not writers


def _is_unused() -> Expression:
    g, later = tables.graphs.c, tables.graphs.alias("later").c
    cutoff = sa.func.to_timestamp(param("cutoff"))
    # A version stopped being current no later than when any later one became so.
    replaced = sa.exists().where(
        later.workflow == g.workflow, later.registered_at > g.registered_at, later.registered_at < cutoff
    )
    in_use = sa.union(
        sa.select(tables.workflows.c.version),
        sa.select(sa.func.split_part(sa.func.jsonb_object_keys(tables.processes.c.routes), ":", 1)),
        sa.select(tables.runs.c.version).distinct(),
    )
    return sa.and_(g.graph.is_not(None), g.published_at < cutoff, replaced, g.version.not_in(in_use))


@compiled
def _select_any() -> Query:
    return sa.select(tables.graphs.c.version).where(_is_unused()).limit(1)


@compiled
def _clear() -> Query:
    return sa.update(tables.graphs).where(_is_unused()).values(graph=sa.null())
