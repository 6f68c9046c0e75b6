"""What operators can do to a run. Each is recorded with who did it, and a refusal changes nothing."""

import contextlib
from itertools import pairwise, zip_longest
from typing import Any

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.graphs.graph import BY_HAND, ROOT
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import ENDED_RUN, LIVE, OPEN, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values.offers import Offer, offer
from ledgerflow.orchestrator.engine import budgets, limits, nodes, offers, stopping, unknowns, unsettled
from ledgerflow.orchestrator.engine.controls import forks
from ledgerflow.orchestrator.engine.kinds import blocks, jobs, rollback
from ledgerflow.orchestrator.engine.offers import Pending


def cancel(view: RunView, wait: bool, by: str) -> None:
    """Without `wait`, remote jobs are not waited for, and may go on."""
    run = view.run
    if "held" in run.state:
        offers.withdraw(view)
        if run.status in ENDED_RUN:
            return  # It was live only for the check.
    if run.status == "cancelled":
        return
    if run.status in ENDED_RUN:
        raise InvalidState(f"Run {run.id} has already ended ({run.status}), so there is nothing to cancel.")
    if "rollback" in run.state:
        raise InvalidState(f"Run {run.id} is being rolled back, which cannot be cancelled.")
    if "cancel" not in run.state:
        run.state["cancel"] = by
        view.log("run.cancel_requested", by=by)
        root = view.node(ROOT)
        nodes.readmit(view, root)
        stopping.stop_inside(view, root)
        stopping.stop(view, root)
    for node in [] if wait else view.live():
        if node.kind == "job" and node.data is not None:
            jobs.stop_waiting(view, node, by=by)


def retry(view: RunView, path: str | None, add_budget: dict[str, float], by: str) -> None:
    run = view.run
    top = view.node(rollback.PATH if "rollback" in run.state else ROOT)
    if "refused" in run.state:
        raise InvalidState(f"The input of run {run.id} was refused, so it never began. Start a new run.")
    if run.state.get("rollback") == "done":
        raise InvalidState(f"Run {run.id} was rolled back, so its results no longer hold. Start a new run.")
    if path is None and run.status != "failed":
        raise InvalidState(f"Run {run.id} is {run.status}, and only a failed run can be retried.{_hint(view)}")
    target = top if path is None else view.node(path)
    in_doubt = _may_try_again(target)
    culprits = [target] if in_doubt else _retryable(view, target)
    if add_budget:
        budgets.top_up(view, culprits, add_budget, by)
    if in_doubt:
        view.log("node.retried", target, by=by)
        _forget_failures(target)
        unknowns.run_again(view, target)
    else:
        _retry(view, target, by)


def possible(view: RunView, node: Node) -> list[str]:
    """Which of retry, skip and supply apply to this row as it stands, and whether a failed one can be resolved."""
    found = ["retry"] if _may_try_again(node) else []
    with contextlib.suppress(InvalidState):
        _way_up(view, node, "retried")  # Not its culprits, of which a fan-out may have thousands.
        found.append("retry")
    with contextlib.suppress(InvalidState):
        if _must_reopen(view, node, "repaired"):
            _way_up(view, node, "repaired")
        found += ["skip", "supply"]
    if node.status == "failed" and unsettled.of(node):
        found.append("resolve")
    return found


def retry_next_item(view: RunView, block: Node) -> None:
    """Give a free place of an `each` to the next failed item that a retry lined up."""
    if "again" in block.state and not block.stopping and blocks.has_room(view, block):
        path, by = block.state.pop("again")
        lane = view.node(path)
        if following := lane.state.pop("next_failed", None):
            block.state["again"] = [following, by]
        view.save(lane)
        if lane.status not in LIVE:
            try:
                _retryable(view, lane)
            except InvalidState:
                pass  # It was repaired by hand meanwhile.
            else:
                _retry(view, lane, by)
    view.agenda.append(("fill", block))


def skip(view: RunView, path: str, by: str) -> None:
    node = _take_over(view, path, "skipped")
    node.state["by"] = by
    view.log("node.skipped", node, by=by)
    nodes.end(view, node, "skipped")


def supply(view: RunView, path: str, output: Any, by: str) -> Pending | None:
    node = _reached(view, path)
    given = _offered(view, node, output)
    if _must_reopen(view, node, "given an output"):
        _way_up(view, node, "given an output")
    return _give_or_hold(view, node, given, "supply", by)


def resolve(view: RunView, path: str, happened: bool, output: Any, by: str) -> Pending | None:
    node = view.node(path)
    if "doubt" not in node.state and not (node.status == "failed" and unsettled.of(node)):
        hint = " To give a failed node's output by hand, use supply." if node.status == "failed" else ""
        raise InvalidState(f"{path!r} is {node.status}, not unknown, so there is nothing to resolve.{hint}")
    if happened:
        return _give_or_hold(view, node, _offered(view, node, output), "resolve", by)
    view.log("node.resolved", node, by=by, happened=False)
    unknowns.deny(view, node)
    return None


def give_output(view: RunView, node: Node, payload: str, repair: str, by: str) -> None:
    """Finish a `supply` or a `resolve` whose output has been checked."""
    if repair == "supply":
        _take_over(view, node.path, "given an output")
        node.state["by"] = by
        nodes.succeed(view, node, payload, by=by, supplied=True)
        return
    if node.status == "failed":
        _reopen(view, node, "resolved")
    view.log("node.resolved", node, by=by, happened=True)
    unknowns.happened(view, node, payload, by=by)


def _give_or_hold(view: RunView, node: Node, given: Offer, repair: str, by: str) -> Pending | None:
    if given.needs_worker:
        return offers.hold(view, node, given.text, repair, by)
    give_output(view, node, given.text, repair, by)
    return None


def roll_back(view: RunView, by: str) -> None:
    run = view.run
    if "rollback" in run.state:
        state = {"done": "is done", "running": "is under way"}.get(
            run.state["rollback"], "failed; retry goes on with it"
        )
        raise InvalidState(f"The rollback of run {run.id} {state}.")
    if run.status not in ENDED_RUN:
        raise InvalidState(f"Run {run.id} is {run.status}. Cancel it or let it end, then roll it back.")
    if not rollback.is_needed(view) and "fork" not in run.state:  # A fork's rollback also frees what it reused.
        raise InvalidState(f"Run {run.id} has no finished action with a `compensate`, so there is nothing to undo.")
    if fork := forks.relying_on(view, [action for _, action in rollback.undoable(view, "")]):
        raise InvalidState(
            f"Run {fork} is a fork that relies on actions which this would undo. Cancel it or roll it back first."
        )
    rollback.start(view, run.status, by)
    nodes.revive_run(view)


def stop_waiting(view: RunView, path: str, by: str) -> None:
    jobs.stop_waiting(view, _watched_job(view, path), by=by)


def request_cancel(view: RunView, path: str, by: str) -> None:
    job = _watched_job(view, path)
    if not view.spec(job).options["cancellable"]:
        raise InvalidState(f"Job {path!r} has no `cancel` function. You can stop waiting for it instead.")
    jobs.request_cancel(view, job, by)


def _watched_job(view: RunView, path: str) -> Node:
    node = view.node(path)
    if node.kind != "job" or node.status not in LIVE or node.data is None:
        raise InvalidState(f"{path!r} is not a submitted job that is still being polled.")
    return node


def _offered(view: RunView, node: Node, output: Any) -> Offer:
    spec = view.spec(node)
    return offer(output, spec.output, f"The output of {node.name!r}", has_validators=bool(spec.options.get("verify")))


def _may_try_again(node: Node) -> bool:
    """An idempotent action can find out for itself what happened."""
    return "doubt" in node.state and unsettled.of(node) is not None and not node.stopping


def _hint(view: RunView) -> str:
    doubted = [node.path for node in view.live() if node.status == "unknown"] if view.run.human else []
    return f" The outcome of {doubted[0]!r} is unknown: resolve it." if doubted else ""


def _causes(view: RunView, node: Node) -> list[Node]:
    """The rows just inside a block that failed in it."""
    if node.phase == OPEN and node.kind in nodes.FANS and node.state["failed"]:
        return blocks.failed_lanes(view, node)
    return [view.node(node.state["cause"])] if node.phase == OPEN and node.status == "failed" else []


def _culprits(view: RunView, node: Node) -> list[Node]:
    """The rows whose own failure made this one fail."""
    return [culprit for cause in _causes(view, node) for culprit in _culprits(view, cause)] or [node]


def _retryable(view: RunView, node: Node) -> list[Node]:
    """Its culprits. Refuses unless all of them can be retried."""
    culprits = _culprits(view, node)
    for culprit in culprits:
        _way_up(view, culprit, "retried")
    return culprits


def _retry(view: RunView, node: Node, by: str) -> None:
    causes = _causes(view, node)
    if not causes:
        reopened = _reopen(view, node, "retried")
        view.log("node.retried", node, by=by)
        _restart(view, node)
        for block in reopened:
            if block.kind == "first" and "settled" not in block.state:
                blocks.race_again(view, block)
    elif node.kind == "each":
        # Its limit holds for a retry too, so the items wait in a chain. One has to start if the block has ended.
        if node.status == "failed":
            _retry(view, causes.pop(0), by)
        for lane, following in zip_longest(causes, causes[1:]):
            lane.state["next_failed"] = following and following.path
            view.save(lane)
        if causes:
            node.state["again"] = [causes[0].path, by]
            shown.renew(view.run, node)
            view.agenda.append(("fill", node))
    else:
        for cause in causes:
            _retry(view, cause, by)


def _reached(view: RunView, path: str) -> Node:
    if view.find(path) is None and path in view.graph.specs and "/" not in path:
        raise InvalidState(f"Run {view.run.id} has not reached {path!r}. Repair it once it fails or waits.")
    return view.node(path)


def _take_over(view: RunView, path: str, verb: str) -> Node:
    node = _reached(view, path)
    if _must_reopen(view, node, verb):
        _reopen(view, node, verb)
    shown.renew(view.run)
    return node


def _must_reopen(view: RunView, node: Node, verb: str) -> bool:
    """Refuses a row that nobody can take over."""
    path = node.path
    if node.kind not in BY_HAND:
        why = "It needs a person's decision" if node.kind in ("approval", "ask") else "Choose a node inside it"
        raise InvalidState(f"{path!r} cannot be {verb}. {why}.")
    if "offer" in node.state:
        raise InvalidState(f"A worker is still checking a value for {path!r}, so it cannot be {verb} yet.")
    if "doubt" in node.state:
        raise InvalidState(f"The outcome of {path!r} is unknown. Resolve it first.")
    for row in (node, *_causes(view, node)):  # A job fails with its submission.
        if unsettled.of(row):
            remedy = "Retry it or resolve it" if row.status == "failed" else "Wait for its attempts to end"
            raise InvalidState(f"An attempt at {row.path!r} may have taken effect, so it cannot be {verb}. {remedy}.")
    return node.status not in ("pending", "waiting") or "then" in node.state


def _way_up(view: RunView, node: Node, verb: str) -> list[Node]:
    """A failed row and the blocks that its failure reached. Refuses if the run has moved on."""
    run = view.run
    if node.status in LIVE or blocks.result_of(node).status != "failed":
        hint = "Wait for it to end" if node.status in LIVE else "To run a finished node again, fork the run from it"
        hint = "Resolve it instead" if "doubt" in node.state else hint
        raise InvalidState(f"{node.path!r} is {node.status}, so it cannot be {verb}. {hint}.")
    chain = [node]
    _refuse_if_undone(node, verb)
    for block in view.ancestors(node):
        child = chain[-1]
        if child.kind != "rollback":
            _refuse_if_undone(block, verb)
        in_fan = block.kind in nodes.FANS and block.phase == OPEN and block.status in ("running", "failed")
        caused = block.status == "failed" and block.state.get("cause") == child.path
        if not child.last or child.stopping or block.stopping or not (in_fan or caused):
            raise InvalidState(
                f"The run has moved on from the failure of {node.path!r}, so it cannot be {verb}. Fork the run from it."
            )
        chain.append(block)
        if block.status == "running":
            break
    if run.status in ENDED_RUN and chain[-1].kind != "rollback":
        forks.check_source(view)
    if "rollback" in run.state and chain[-1].kind != "rollback":
        raise InvalidState(f"Run {run.id} was rolled back, so only a failed compensation can be {verb}.")
    return chain


def _refuse_if_undone(row: Node, verb: str) -> None:
    if "rollback" in row.state:
        raise InvalidState(f"{row.path!r} was rolled back, so its nodes cannot be {verb}. Fork the run from it.")


def _reopen(view: RunView, node: Node, verb: str) -> list[Node]:
    """Undo a failure's way up through the blocks around it, and return those."""
    run, chain = view.run, _way_up(view, node, verb)
    for child, block in pairwise(chain):
        child.last = False
        view.save(child)
        if block.kind in nodes.FANS:
            block.state["failed"] -= 1
            view.agenda.append(("fill", block))
        if block.kind in (*nodes.FANS, "first"):
            block.state["open"] += 1
        if block.kind == "guard" and child.lane == nodes.DO:
            block.data = None  # The failure that `always` would be told of.
        block.error = None
        if "rollback" in block.state:
            block.state["rollback"] = "running"
        shown.renew(block)
        nodes.open_block(view, block)
    node.error = None
    if run.status in ENDED_RUN:
        nodes.revive_run(view)
    for block in reversed(chain[1:]):
        if block.kind == "workflow" and view.spec(block).options.get("limit_to"):
            nodes.ready(view, block, "admit")
            limits.start_queue(view, block)
    return chain[1:]


def _forget_failures(node: Node) -> None:
    for name in ("failures", "crashes", "decision"):
        node.state.pop(name, None)


def _restart(view: RunView, node: Node) -> None:
    state = node.state
    _forget_failures(node)
    if node.kind == "job" and state.pop("abandoned", False):
        jobs.watch(view, node)
    elif node.kind == "job":
        node.attempt += 1
        jobs.submit(view, node)
    elif node.phase in ("until", "join", "reuse"):
        if node.kind == "loop":
            rounds = view.spec(node).options["max_rounds"]
            state["max_rounds"] = max(state.get("max_rounds", rounds), state["round"] + rounds)
        nodes.ready(view, node, node.phase)
    else:
        nodes.begin(view, node)
