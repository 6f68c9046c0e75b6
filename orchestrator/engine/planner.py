"""From a row that began or ended to what comes next. It reads only the graph and the rows near that one."""

from collections.abc import Callable
from typing import Any

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.controls import forks, repairs
from ledgerflow.orchestrator.engine.kinds import approvals, blocks, jobs, rollback, waits, workflows


def proceed(view: RunView) -> None:
    """Work off the agenda. Every transition ends with this."""
    agenda = view.agenda
    while agenda:
        task, node = agenda.popleft()
        if task == "follow":
            _follow(view, node)
        elif task == "fill":
            blocks.fill(view, node)
        elif task == "listen":
            waits.look_for_mail(view, node)
        elif task == "again":
            repairs.retry_next_item(view, node)
        elif node.status == "pending" and node.phase == nodes.NEW:
            _begin(view, node)


def prepared(view: RunView, node: Node, fact: Any) -> None:
    """Go on with a row whose user code has answered."""
    match node.kind:
        case "workflow":
            workflows.prepared(view, node)
        case "approval" | "ask":
            approvals.ask(view, node, needed=fact)
        case "each":
            blocks.open_each(view, node, count=fact)
        case "route":
            blocks.open_route(view, node, case=fact)
        case "loop":
            blocks.judge_round(view, node, done=forks.verdict(view, node, fact))
        case "sleep":
            waits.sleep_until(view, node, view.now + fact["seconds"] if "seconds" in fact else fact["until"])


_OPENERS: dict[str, Callable[[RunView, Node], None]] = {
    "parallel": blocks.open_parallel,
    "loop": blocks.next_round,
    "guard": blocks.open_guard,
    "first": blocks.open_first,
    "job": jobs.submit,
    "wait_for": waits.wait_for_signal,
}


def _begin(view: RunView, node: Node) -> None:
    spec = view.spec(node)
    if node.base == ROOT:
        # A fork reads its source's rows, which only a transition can do.
        if spec.options.get("limit_to") or "fork" in view.run.state:
            nodes.ready(view, node, "admit")
        else:
            workflows.begin(view, node)
    elif "fork" in view.run.state and forks.reuse(view, node):
        pass
    elif "fork" in view.run.state and (case := forks.case(view, node)) is not None:
        blocks.open_route(view, node, case)
    elif "prepare" in spec.reads:
        nodes.ready(view, node, "prepare")
    elif node.kind in _OPENERS:
        _OPENERS[node.kind](view, node)
    elif node.kind == "sleep":
        prepared(view, node, spec.options)
    elif node.kind == "approval":
        approvals.ask(view, node)  # Its caller gave it the subject.
    else:
        nodes.ready(view, node, "run")


def _follow(view: RunView, node: Node) -> None:
    if "awaited_by" in node.state:
        workflows.settled(view, view.node(node.state.pop("awaited_by")))
        return
    if node.parent is None:
        _end_run(view, node)
        return
    parent = view.node(node.parent)
    if parent.kind == "first" and "settled" not in parent.state and not node.stopping:
        blocks.wait_ended(view, parent, node)
    if node.kind == "finish" and node.status == "succeeded" and not node.stopping:
        workflows.finish_early(view, node)
    result = blocks.result_of(node)
    if result.status == "succeeded" and node.kind != "rollback" and (successor := _successor(view, node, parent)):
        nodes.enter(view, successor, parent, node.scope, node.lane)
        return
    node.last = True
    if parent.kind == "rollback":
        rollback.compensation_ended(view, parent, node, result)
    elif parent.kind == "workflow":
        workflows.lane_ended(view, parent, node, result)
    elif parent.kind != "job":
        blocks.LANE_ENDED[parent.kind](view, parent, node, result)
    elif node.status == "succeeded":
        jobs.submitted(view, parent, node.output)
    else:
        blocks.close(view, parent, result)


def _successor(view: RunView, node: Node, parent: Node) -> str | None:
    spec = view.spec(node)
    if node.kind not in ("approval", "ask"):
        return spec.next
    if target := node.state.get("back_to"):
        shown.renew(view.run)
        return str(target)
    if not spec.lists:
        return spec.next
    # A handler takes the place of the rest of the list.
    handler = node.state.get("handler")
    others = [id for label, ids in spec.lists.items() if label != handler for id in ids]
    rest, following = [], spec.next
    while following:
        rest.append(following)
        following = view.graph.specs[following].next
    taken = rest if handler is None else spec.lists[handler]
    nodes.pass_over(view, others + rest, taken, parent, node.scope, node.lane)
    return next(iter(taken), None)


def _end_run(view: RunView, top: Node) -> None:
    run = view.run
    for name in ("readmit", "readmit_in"):
        run.state.pop(name, None)
    if top.kind == "rollback":
        status, run.reason, run.error = rollback.conclude(view, top)
    else:
        status = {"succeeded": "completed"}.get(top.status, top.status)
        run.output, run.error = top.output, top.error
        run.reason = top.error["code"] if top.error else "cancelled" if status == "cancelled" else None
        if status == "failed" and view.graph.root.options.get("rollback") == "auto" and rollback.is_needed(view):
            rollback.start(view, status, by=None)
            return
    run.status, run.ended_at = status, view.now  # type: ignore[assignment]
    view.log(f"run.{status}", reason=run.reason, error=run.error)
