"""Prunes the graphs that no run, worker or workflow refers to.

A start writes its run without locking its graph, since every start would queue on that one row. So a graph must have
been out of use for long enough that nobody is about to start a run of it, and the writes under way must end first.
"""

import time

from ledgerflow.models.postgres.database import Database

LEAST_UNUSED_SECONDS = 86_400
WRITER_SECONDS = 2  # How long to wait for the transactions that are writing runs.

# A version stopped being current no later than when any later one became so.
_UNUSED = """g.graph IS NOT NULL AND g.published_at < to_timestamp(%(cutoff)s)
    AND EXISTS (SELECT FROM ledgerflow.graphs later WHERE later.workflow = g.workflow
        AND later.registered_at > g.registered_at AND later.registered_at < to_timestamp(%(cutoff)s))
    AND g.version <> ALL (ARRAY(SELECT version FROM ledgerflow.workflows))
    AND g.version <> ALL (ARRAY(SELECT split_part(jsonb_object_keys(routes), ':', 1) FROM ledgerflow.processes))
    AND g.version <> ALL (ARRAY(SELECT DISTINCT version FROM ledgerflow.runs))"""
_WRITERS = """SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'ledgerflow.runs'::regclass AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def prune(db: Database, before: float) -> None:
    """Those that have been unused since `before`. While a transaction that wrote runs stays open, none is pruned."""
    params = {"cutoff": min(before, db.now() - LEAST_UNUSED_SECONDS)}
    if db.query(f"SELECT 1 FROM ledgerflow.graphs g WHERE {_UNUSED} LIMIT 1", params) and _writers_end(db):
        db.query(f"UPDATE ledgerflow.graphs g SET graph = NULL WHERE {_UNUSED}", params)


def _writers_end(db: Database) -> bool:
    """Wait for those that are writing runs now. A user's transaction may hold a new run that no one else sees yet."""
    writers, deadline = set(db.query(_WRITERS)), time.monotonic() + WRITER_SECONDS
    while writers and time.monotonic() < deadline:
        time.sleep(0.02)
        writers &= set(db.query(_WRITERS))
    return not writers
