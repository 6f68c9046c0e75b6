"""Starts a fork, in the transaction that checks and marks its source."""

from dataclasses import replace

from ledgerflow.common.errors import KeyConflict
from ledgerflow.models.graphs.graph import ROOT, Graph
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.ledger.state import ForkOrigin
from ledgerflow.models.ledger.view import INPUT, RunView
from ledgerflow.models.values import labels, notes, payloads
from ledgerflow.orchestrator.engine import offers
from ledgerflow.orchestrator.engine.controls import fork_conflicts, forks, starts


def fork(view: RunView, ledger: Ledger, graph: Graph, path: str, key: str | None, seen: str | None, by: str) -> str:
    """The id of the fork, on the current `graph`. The same key gives the same one, whatever has happened since."""
    view.lock_forks()
    run, node = view.run, view.node(path)
    origin = forks.origin(view, node)
    if key is not None and (taken := ledger.runs_by_key(run.workflow, [payloads.label(key, "The key")], view.conn)):
        return _same_fork(view, taken[key][0], key, origin)
    if seen is not None:
        shown.check(node, seen)
    forks.check(view)
    fork_conflicts.check_new_fork(view, origin)
    offers.refuse_while_held(view)
    start = starts.Start(
        notes.parse(view.payload(INPUT)), key, run.trace_id, run.priority, run.tenant or None, by, origin
    )
    if given := labels.given(run.state.labels, view.payload(INPUT), view.graph.input, view.graph.root.options.labels):
        start = replace(start, labels=given)
    if (data := view.node(ROOT).data) != INPUT:
        start = replace(start, checked=view.payload(data))
    fork_id = starts.start_on(ledger, graph, [start], view.conn)[0].id
    if key is not None:  # A plain start may have taken the key meanwhile.
        _same_fork(view, fork_id, key, origin)
    if fork_conflicts.has_actions(view.graph):
        run.state.latest_fork = fork_id
    view.log("run.forked", by=by, fork=fork_id)
    shown.renew(run, node)
    view.save(node)
    return fork_id


def _same_fork(view: RunView, run_id: str, key: str, origin: ForkOrigin) -> str:
    found = (run := view.other_run(run_id)) and run.state.fork
    if not found or (found.run, found.path) != (origin.run, origin.path):
        raise KeyConflict(f"The key {key!r} belongs to run {run_id}, which is not this fork. Choose a new key.")
    return run_id
