"""A worker's two transitions: claim a ready row, and report how the attempt ended."""

import copy
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

from ledgerflow.models.graphs.graph import ROOT, Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import (
    late_reports,
    nodes,
    offers,
    outcomes as said,
    planner,
    sources,
    unknowns,
    unsettled,
    verdicts,
)
from ledgerflow.orchestrator.engine.kinds import jobs
from ledgerflow.orchestrator.engine.sources import Source

MAX_BACKOFF = 300.0
ISOLATE_AFTER = 2  # Crashes after which a node gets a process of its own, so that its neighbours are safe.
MAX_CRASHES = 10
CALLBACK_SECONDS = 2.0  # How long a join is left to its chord's callback.

_STARTS = ("run", "prepare", "admit")  # Phases that count as an attempt.
AFTERCARE = ("poll", "cancel", "reconcile")  # Phases that find out what happened, and go on after a cancel.
_ROLES = {"resume": ("run",), "prepare": ("prepare", "when")}


class Claimant(NamedTuple):
    worker: str
    token: int = 0


@dataclass(slots=True)
class Claim:
    """One attempt, with all that a worker needs to run it."""

    node: Node  # A copy.
    workflow: str
    version: str
    trace_id: str
    sources: dict[str, dict[str, Source | None]]  # By role, then by parameter.
    payloads: dict[int, str]  # Those that were at hand.
    fork_of: str | None

    @property
    def key(self) -> tuple[str, str, int]:
        return self.node.run_id, self.node.path, self.node.ticket


def claim(view: RunView, path: str, ticket: int | None, claimant: Claimant) -> Claim | None:
    """None if the message is a duplicate or out of date. A chord's callback has no ticket, and takes only a join."""
    node = view.find(path)
    if node is None or node.status != "pending":
        return None
    if node.phase != "join" if ticket is None else node.ticket != ticket:
        return None
    if node.slot and not view.was_sent(node):
        return None  # A database crash took its admission back, and another row may have the place by now.
    return _take(view, node, claimant)


def holds(view: RunView, earlier: Claim) -> bool:
    """Whether a claim whose commit was never confirmed did land."""
    mine = earlier.node
    node = current(view, mine.path, mine.ticket)
    return node is not None and (node.worker, node.token) == (mine.worker, mine.token)


def current(view: RunView, path: str, ticket: int) -> Node | None:
    """The row, if this attempt at it still counts."""
    node = view.find(path)
    return node if node and node.worker is not None and node.ticket == ticket else None


def report(view: RunView, path: str, ticket: int, outcome: said.Outcome) -> None:
    if node := current(view, path, ticket):
        if outcome.record:
            outcome.record(view, node)
        _apply(view, node, outcome)
    elif node := view.find(path):
        if view.run.state.get("held") == path and ticket <= node.state["offer"]["held"]["ticket"]:
            offers.withdraw(view)
        late_reports.take(view, node, ticket, outcome)
    planner.proceed(view)


def hand_off(view: RunView, claimant: Claimant | None, queue: str, chord: str | None) -> Claim | None:
    """After `report`: claim what it made ready, to run in place. A join is left to its chord's callback."""
    for node in view.readied:
        if node.status != "pending":
            continue
        if node.phase == "join" and node.path == chord:
            node.sent, node.due_at = True, view.now + CALLBACK_SECONDS
        elif claimant is not None and _can_run_in_place(view, node, queue):
            return _take(view, node, claimant)
    return None


def _can_run_in_place(view: RunView, node: Node, queue: str) -> bool:
    spec = view.spec(node)
    if spec.queue != queue or node.slot or (node.due_at or 0) > view.now or node.fan in view.fanned:
        return False
    return not (spec.unrepeatable and node.phase == "run")


def _take(view: RunView, node: Node, claimant: Claimant) -> Claim:
    worker, phase = claimant.worker, node.phase
    nodes.run_on(view, node, worker, claimant.token, view.now + view.spec(node).timeout)
    if phase in _STARTS or not (node.attempt or phase == offers.PHASE):
        node.attempt += 1
    if phase == "run":
        view.log("node.started", node, worker=worker)
    elif phase != "poll":
        view.log("node.started", node, worker=worker, phase=phase)
    return describe(view, node)


def describe(view: RunView, node: Node) -> Claim:
    run, spec, phase = view.run, view.spec(node), node.phase
    found: dict[str, dict[str, Source | None]] = {}
    at_hand: dict[int, str] = {}
    for role in _ROLES.get(phase, (phase,)):
        located = found[role] = {
            name: sources.locate(view, node, ref) for name, ref in spec.reads.get(role, {}).items()
        }
        for source in located.values():
            if source and source.seq is not None and source.seq in view.payloads:
                at_hand[source.seq] = view.payloads[source.seq]
    fork_of = run.state["fork"]["run"] if phase == "reuse" else None
    return Claim(node.copy(), run.workflow, run.version, run.trace_id, found, at_hand, fork_of)


def _apply(view: RunView, node: Node, outcome: said.Outcome) -> None:
    if isinstance(outcome, said.Succeeded):
        if node.phase == "reconcile":
            unknowns.happened(view, node, outcome.payload, reconciled=True)
        elif node.phase == "reuse" and node.kind == "each":
            _list_reused(view, node, outcome.payload)
        elif node.phase == "reuse":
            nodes.succeed(view, node, outcome.payload, reused=True)
        else:
            node.state.pop("unsettled", None)
            nodes.succeed(view, node, outcome.payload)
    elif isinstance(outcome, said.Released):
        node.attempt -= node.phase in _STARTS
        _again(view, node, node.phase)
    elif isinstance(outcome, said.Checked) and not node.stopping:
        _forget_trouble(node)
        verdicts.apply(view, node, outcome)
    elif isinstance(outcome, said.Unresolved):
        unknowns.reconciled(view, node, outcome.not_done, outcome.attempt_over)
    elif isinstance(outcome, said.Failed | said.TimedOut | said.Crashed):
        _went_wrong(view, node, view.spec(node), outcome)
    elif node.phase == "reconcile":
        unknowns.reconciled(view, node, False, False, "reconcile raised Cancelled.")
    elif node.kind == "job":
        node.state.pop("crashes", None)
        if isinstance(outcome, said.Stopped):
            jobs.cancelled(view, node)
        else:
            jobs.polled(view, node)
    elif node.stopping:
        unknowns.give_up(view, node)
    elif isinstance(outcome, said.Stopped):
        message = f"{node.name!r} raised Cancelled, though nobody had asked it to stop."
        unknowns.give_up(view, node, nodes.error_of(node, "cancelled", message))
    elif isinstance(outcome, said.Parked):
        nodes.ready(view, node, "resume", outcome.seconds)
    else:
        _went_on(view, node, outcome)


def _list_reused(view: RunView, node: Node, items: str) -> None:
    del node.state["reuse"]
    _apply(view, node, said.Prepared(node.state["count"], items))


def _forget_trouble(node: Node) -> None:
    node.error = None
    for counter in ("failures", "crashes"):
        node.state.pop(counter, None)


def _went_on(view: RunView, node: Node, outcome: said.Outcome) -> None:
    _forget_trouble(node)
    if isinstance(outcome, said.Prepared):
        if outcome.payload is not None:
            node.data = view.log("node.prepared", node, outcome.payload)
        planner.prepared(view, node, outcome.fact)
    elif isinstance(outcome, said.Called):
        nodes.open_block(view, node)
        node.state["open"] = len(outcome.calls)
        for lane, call in enumerate(outcome.calls):
            child = nodes.create(view, call.spec, f"{node.path}.{call.name}", node, lane)
            child.data = view.log("node.called", child, call.arguments)
            child.state.update(copy.deepcopy(call.state))
            nodes.begin(view, child)


def _went_wrong(view: RunView, node: Node, spec: Spec, outcome: said.Failed | said.TimedOut | said.Crashed) -> None:
    name = node.name if node.base != ROOT else view.run.workflow
    if isinstance(outcome, said.Failed):
        failed = outcome
    elif isinstance(outcome, said.TimedOut):
        failed = said.timeout(name, spec.timeout)
    else:
        node.state["crashes"] = node.state.get("crashes", 0) + 1  # In any phase, so that the culprit gets isolated.
        failed = said.Failed("worker_crashed", f"The process that ran {name!r} died or lost its lease.")
    error = nodes.error_of(node, failed.code, failed.message, **failed.details)
    gone = isinstance(outcome, said.Crashed) and outcome.alone
    over = gone or (isinstance(outcome, said.Failed) and not outcome.still_running)
    must_know = spec.options.get("idempotent") and not spec.options.get("harmless")
    if must_know and node.phase == "run" and not failed.no_effect:
        unsettled.note(node, error, over=over)
    if node.phase == "reconcile":
        unknowns.reconciled(view, node, False, False, f"reconcile failed: {error['message']}")
    elif node.phase == "cancel" or (node.phase == "poll" and not failed.definite):
        jobs.polled(view, node, error)
    elif node.phase == "poll":
        jobs.failed(view, node, failed)
    elif node.phase == offers.PHASE and not node.stopping:
        _check_went_wrong(view, node, spec, outcome, error)
    elif spec.unrepeatable and node.phase == "run" and not (failed.definite or failed.before_call):
        unknowns.doubt(view, node, error, over=over)
    elif (delay := _retry_delay(node, spec, outcome)) is not None and not node.stopping:
        node.error = error
        view.log("node.attempt_failed", node, error=error, retry_in=round(delay, 3))
        nodes.ready(view, node, "run" if node.phase == "resume" else node.phase, delay)
    else:
        unknowns.give_up(view, node, error)


def _check_went_wrong(view: RunView, node: Node, spec: Spec, outcome: said.Outcome, error: nodes.Error) -> None:
    """Only a crash is tried again. Anything else refuses the value, and leaves the node as it was."""
    if isinstance(outcome, said.Crashed) and _retry_delay(node, spec, outcome) is not None:
        nodes.ready(view, node, node.phase)
    else:
        _apply(view, node, said.Checked(None, f"The value could not be checked: {error['message']}"))


def _retry_delay(node: Node, spec: Spec, outcome: said.Outcome) -> float | None:
    """Counts the failure, and says when to try again, if at all."""
    state: dict[str, Any] = node.state
    if isinstance(outcome, said.Crashed):
        return None if state["crashes"] >= (ISOLATE_AFTER + 1 if outcome.alone else MAX_CRASHES) else 0
    failures = state["failures"] = state.get("failures", 0) + 1
    if failures >= spec.attempts or (isinstance(outcome, said.Failed) and outcome.definite):
        return None
    backoff = min(spec.backoff * 2.0 ** min(failures - 1, 30), max(MAX_BACKOFF, spec.backoff))
    return max(backoff * random.uniform(1, 1.2), outcome.retry_after if isinstance(outcome, said.Failed) else 0)


def _again(view: RunView, node: Node, phase: str) -> None:
    if node.stopping and phase not in AFTERCARE:
        unknowns.give_up(view, node)
    else:
        nodes.ready(view, node, phase)
