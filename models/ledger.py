"""Applies transitions to runs, many in one statement.

A transition is a function of a `RunView`. Its changes are written only if the run's `rev` is still the one that it
saw, so it needs no lock and may start from a view that was kept from the last write. If another writer came first,
it is run again on a fresh view under the run's row lock. So a transition must change nothing but its view.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
import psycopg

from ledgerflow.models import statements
from ledgerflow.models.database import Connection, Database, call, transaction
from ledgerflow.models.errors import LedgerflowError
from ledgerflow.models.reads import no_such_run
from ledgerflow.models.registry import Registry
from ledgerflow.models.rows import ENDED_RUN, Node, Run
from ledgerflow.models.view import RunView
from ledgerflow.models.wakeups import Announcer

T = TypeVar("T")
MAX_KEPT_ROWS = 5000
CONTENDED_SECONDS = 0.05


@dataclass(slots=True)
class Transition:
    run_id: str
    change: Callable[[RunView], Any]
    path: str | None = None  # The row that it will ask for first, so that a batch reads them together.
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


Groups = dict[str, list[Transition]]


class Ledger:
    def __init__(self, url: str, *, connections: int = 8) -> None:
        self.db = Database(url, size=connections, lookups=True)
        self.registry = Registry(self.db)
        self._announcer = Announcer()
        self._contended: dict[str, float] = {}

    def transact(self, run_id: str, change: Callable[[RunView], T]) -> T:
        transition = Transition(run_id, change)
        self.apply([transition])
        result: T = transition.outcome()
        return result

    def apply(self, batch: Sequence[Transition], kept: dict[str, RunView] | None = None) -> None:
        """Give each transition its result or its error. Raises only if the database is unavailable.

        Views in `kept` save a read, and the views that were written are put there.
        """
        groups: Groups = {}
        for transition in sorted(batch, key=lambda transition: transition.run_id):
            groups.setdefault(transition.run_id, []).append(transition)
        kept = {} if kept is None else kept
        with self.db.connection() as conn:
            unsettled = self._attempt_unlocked(conn, groups, kept)
            if unsettled:
                unsettled = self._attempt(conn, unsettled, kept, locked=True)
            # What is left holds a transition that raises or a row that Postgres refuses. It must fail alone.
            if sum(map(len, unsettled.values())) > 1:
                for run_id, group in unsettled.items():
                    for transition in group:
                        self._attempt(conn, {run_id: [transition]}, kept, locked=True)
            self._announcer.flush(conn)

    def create(self, views: Sequence[RunView], conn: Connection | None = None) -> set[str]:
        """Write new runs, in the caller's transaction if given one. Returns the ids of those whose key was free."""
        if conn is not None:
            sql, *params = _statement(views, new=True)
            # Through a cursor, so that psycopg begins the caller's transaction if it has not yet.
            cursor = psycopg.RawCursor(conn, row_factory=psycopg.rows.scalar_row)
            return set(cursor.execute(sql, [param.decode() for param in params]).fetchall())
        with self.db.connection() as own:
            created = set(call(own, *_statement(views, new=True)))
            for view in views:
                self._announcer.note(view)
            self._announcer.flush(own)
            return created

    def runs_by_key(
        self, workflow: str, keys: Sequence[str | None], conn: Connection | None = None
    ) -> dict[str, tuple[str, str | None]]:
        """The id and input digest of the runs that have these keys."""
        params = (workflow, [key for key in keys if key is not None])
        if not params[1]:
            return {}
        if conn is None:
            rows = self.db.query(statements.BY_KEY, params)
        else:
            rows = (
                psycopg.Cursor(conn, row_factory=psycopg.rows.tuple_row).execute(statements.BY_KEY, params).fetchall()
            )
        return {key: (run_id, digest) for key, run_id, digest in rows}

    def _attempt_unlocked(self, conn: Connection, groups: Groups, kept: dict[str, RunView]) -> Groups:
        """A run that several workers are writing would only lose the race again, so it is left for the lock."""
        now, contended = time.monotonic(), self._contended
        skipped = {id: groups.pop(id) for id in contended.keys() & groups if contended[id] > now}
        lost = self._attempt(conn, groups, kept, locked=False) if groups else {}
        if lost:
            still = {id: until for id, until in contended.items() if until > now}
            self._contended = still | dict.fromkeys(lost, now + CONTENDED_SECONDS)
        return skipped | lost

    def _attempt(self, conn: Connection, groups: Groups, kept: dict[str, RunView], *, locked: bool) -> Groups:
        """Returns the groups that have no certain outcome yet."""
        try:
            if locked:
                with transaction(conn):
                    call(conn, statements.LOCK, _array(groups))
                    written, unsettled = self._plan_and_write(conn, groups, {}, locked=True)
            else:
                written, unsettled = self._plan_and_write(conn, groups, kept, locked=False)
        except (psycopg.Error, orjson.JSONEncodeError) as error:
            if conn.broken or isinstance(error, psycopg.OperationalError):
                raise
            for group in groups.values():
                for transition in group:
                    transition.error = error
            return groups
        for view in written:
            self._announcer.note(view)
            view.written()
            if view.run.status not in ENDED_RUN and len(view) < MAX_KEPT_ROWS:
                kept[view.run.id] = view
        return unsettled

    def _plan_and_write(
        self, conn: Connection, groups: Groups, kept: dict[str, RunView], *, locked: bool
    ) -> tuple[list[RunView], Groups]:
        old = {run_id: view for run_id in groups if (view := kept.pop(run_id, None)) is not None}
        fresh = self._load(conn, [run_id for run_id in groups if run_id not in old])
        now = self.db.now()
        changed: list[RunView] = []
        unsettled: Groups = {}
        for run_id, group in groups.items():
            view = old[run_id] if run_id in old else fresh.get(run_id)
            if view is None:
                for transition in group:
                    transition.error = no_such_run(run_id)
                continue
            view.conn, view.now = conn, now
            error = _plan(view, group)
            if error is None and (view.changed or view.events):
                changed.append(view)
                continue
            # With nothing to write, no guard vouches for what was read, so it must have been one snapshot.
            consistent = locked or (run_id in fresh and not view.reads)
            if not consistent or (error is not None and (len(group) > 1 or not isinstance(error, LedgerflowError))):
                unsettled[run_id] = group
        won = set(call(conn, *_statement(changed, new=False))) if changed else set()
        unsettled.update((view.run.id, groups[view.run.id]) for view in changed if view.run.id not in won)
        return [view for view in changed if view.run.id in won], unsettled

    def _load(self, conn: Connection, ids: list[str]) -> dict[str, RunView]:
        views: dict[str, RunView] = {}
        for fields, nodes, small_payloads in call(conn, statements.LOAD, _array(ids)) if ids else ():
            run = Run(*fields)
            rows = None if nodes is None else [Node(*node) for node in nodes]
            view = views[run.id] = RunView(run, self.registry.graph(run.version, conn), rows)
            view.payloads.update(small_payloads or ())
        return views


def _array(ids: Iterable[str]) -> bytes:
    return f"{{{','.join(ids)}}}".encode()


def _statement(views: Sequence[RunView], *, new: bool) -> tuple[str, bytes, bytes, bytes, bytes]:
    for view in views:
        view.seal()
    events = [event for view in views for event in view.events]
    return (
        statements.write(new=new, webhooks=any(event.type in statements.TOPICS for event in events)),
        _array(view.run.id for view in views),
        orjson.dumps([view.run for view in views]),
        orjson.dumps([node for view in views for node in view.changed.values()]),
        orjson.dumps(events),
    )


def _plan(view: RunView, group: list[Transition]) -> Exception | None:
    if len(group) > 1:
        view.prefetch(transition.path for transition in group if transition.path is not None)
    for transition in group:
        view.readied.clear()
        view.fanned.clear()
        try:
            transition.result, transition.error = transition.change(view), None
        except psycopg.Error:
            raise
        except Exception as error:
            transition.error = error
            return error
    return None
