"""Moves the live runs of a version that no worker serves any more to a later version that can continue them."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial

from ledgerflow.common import outages
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.ledger import Ledger, Transition
from ledgerflow.models.ledger.rows import Node, Run
from ledgerflow.models.ledger.view import INPUT, RunView
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import fleet
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.orchestrator.deploys import compatibility
from ledgerflow.orchestrator.deploys.compatibility import Position
from ledgerflow.orchestrator.engine import holds, nodes, planner
from ledgerflow.orchestrator.engine.controls import starts

log = logging.getLogger(__name__)
BATCH = 100
SLICE_SECONDS = 0.3  # The most that one sweep spends on this, give or take a batch.
REST_FACTOR = 200  # After a pass that moved nothing, rest this many times as long as it took.
MAX_REST_SECONDS = 60


class Judge:
    """`compatibility.problem` for one pair of graphs, asked once for each position."""

    def __init__(self, old: Graph, new: Graph) -> None:
        self.change = compatibility.Change(old, new)
        self.problem = lru_cache(4096)(self._problem)

    def _problem(self, at: Position) -> str | None:
        return next(self.change.problems(at), None)


def move(view: RunView, judges: Sequence[Judge]) -> bool:
    """Put the run on the first of the judges' new graphs that can continue it."""
    run = view.run
    if run.ended_at is not None or run.version != judges[0].change.old.version:
        return False
    rows = view.select("true", lambda node: True)
    at = compatibility.position(run, rows)
    change = next((judge.change for judge in judges if judge.problem(at) is None), None)
    if change is None:
        return False
    view.graph, run.version = change.new, change.new.version
    view.log("run.moved", old_version=change.old.version, version=run.version)
    if change.new.limit_keys - change.old.limit_keys:
        run.state.limit_keys = starts.limit_keys(change.new, payloads.loads(view.payload(INPUT), reveal=True))
    holds.release(view, rows)  # The new code may have a larger budget, or another node in this one's place.
    for node in (node for node in rows if node.status == "pending"):
        stand_in = change.stand_in(node.spec) if compatibility.mark(node).state == "fresh" else None
        if stand_in in (None, node.spec):
            nodes.ready(view, node, node.phase, 0 if node.sent or node.due_at is None else node.due_at - view.now)
        elif stand_in:
            _replan(view, node, stand_in)
    planner.proceed(view)
    return True


def _replan(view: RunView, node: Node, stand_in: str) -> None:
    """The row is shown as skipped until the new graph gets to it, if it does, and makes it afresh."""
    node.status, node.phase, node.sent, node.ended_at = "skipped", "", False, view.now
    node.route = node.fair_queue = node.slot = node.due_at = None
    view.save(node)
    view.log("node.replanned", node, instead=view.graph.specs[stand_in].name)
    if node.spec in view.graph.specs and node.ordinal == view.run.size:
        view.run.size -= 1  # Or it would be counted twice.
    nodes.enter(view, stand_in, view.node(node.parent or ""), node.scope, node.branch)


def stranded(db: Database, old: Graph, new: Graph) -> Iterator[tuple[Run, str]]:
    """The live runs of `old` that `new` cannot continue, each with the reason."""
    judge, after = Judge(old, new), fleet.FIRST_ID
    while runs := fleet.live_runs(db, old.version, after, 5 * BATCH):
        rows, after = fleet.rows_of(db, runs), runs[-1].id
        for run in runs:
            if problem := judge.problem(compatibility.position(run, rows[run.id])):
                yield run, problem


class Mover:
    """Goes through the orphaned runs a slice at a time. One that cannot move is left until it or the workers change."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._orphaned: dict[str, list[str]] = {}
        self._refused: dict[str, int] = {}  # The revision of each run at which no version could continue it.
        self._pass: Iterator[int] | None = None
        self._spent = self._rest_until = 0.0

    def sweep(self) -> None:
        orphaned = {version: later for version, later in fleet.orphaned_versions(self._ledger.db).items() if later}
        if any(self._orphaned.get(version) != later for version, later in orphaned.items()):
            self._refused, self._pass, self._rest_until = {}, None, 0
        self._orphaned, started = orphaned, time.monotonic()
        if self._pass is None:
            if started < self._rest_until:
                return
            self._pass, self._spent = self._batches(), 0
        batches, self._pass = self._pass, None  # If this fails, the next sweep begins again.
        for changed in batches:
            now = time.monotonic()
            if changed:
                self._spent = started - now  # Only looking in vain counts towards the rest.
            if now - started > SLICE_SECONDS:
                self._pass = batches
                break
        self._spent += time.monotonic() - started
        self._rest_until = time.monotonic() + min(self._spent * REST_FACTOR, MAX_REST_SECONDS)

    def _batches(self) -> Iterator[int]:
        ledger = self._ledger
        refused: dict[str, int] = {}
        again = set_aside.due_runs(ledger.db)
        judge = cache(lambda old, new: Judge(ledger.registry.graph(old), ledger.registry.graph(new)))

        def move_to(later: list[str], version: str, view: RunView) -> bool:
            # Inside the transition, so that a graph which cannot be read fails only its own runs.
            return move(view, [judge(version, target) for target in later])

        for version, later in self._orphaned.items():
            after = fleet.FIRST_ID
            while version in self._orphaned and (runs := fleet.live_runs(ledger.db, version, after, BATCH)):
                after = runs[-1].id
                unseen = [run for run in runs if self._refused.get(run.id) != run.rev or run.id in again]
                batch = [Transition(run.id, partial(move_to, later, version)) for run in unseen]
                if batch:
                    ledger.apply(batch)
                deadlines.set_aside_failures(ledger, batch, "move it to new code")
                if moved := {transition.run_id for transition in batch if transition.result and not transition.error}:
                    log.info("Moved %d runs from version %s to new code", len(moved), version)
                locked = {transition.run_id for transition in batch if outages.passes(transition.error)}
                refused.update((run.id, run.rev) for run in runs if run.id not in moved and run.id not in locked)
                yield len(batch)
        self._refused = refused
