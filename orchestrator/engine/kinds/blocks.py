"""How each kind of block opens, and what it does when one of its lanes ends.

A lane is one list of a block, run in order: a branch, an item, a round, or a guard's `do`, `fallback` or `always`.
"""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import LIVE, OPEN, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine import nodes, stopping
from ledgerflow.orchestrator.engine.controls import forks
from ledgerflow.orchestrator.engine.kinds import waits
from ledgerflow.orchestrator.engine.nodes import ALWAYS, DO, FALLBACK, Error


class Result(NamedTuple):
    """How a lane ended: `succeeded`, `failed` or `cancelled`."""

    status: str
    output: int | None = None
    error: Error | None = None
    path: str | None = None  # The row that ended it.


def result_of(node: Node) -> Result:
    if node.error is not None and node.status != "succeeded":
        return Result("failed", error=node.error, path=node.path)
    if node.stopping or node.status == "cancelled":
        return Result("cancelled", path=node.path)
    return Result("succeeded", node.output, path=node.path)


def close(view: RunView, block: Node, result: Result) -> None:
    status = "cancelled" if block.stopping else result.status
    if status == "failed":
        block.state["cause"] = result.path
    if block.base != ROOT:
        view.log(f"node.{status}", block, error=result.error and {"code": result.error["code"]})
    output = result.output if status == "succeeded" else None
    nodes.end(view, block, status, output, result.error if status == "failed" else None)


def open_route(view: RunView, block: Node, case: str) -> None:
    lists = view.spec(block).lists
    nodes.open_block(view, block)
    block.state["case"] = case
    view.log("route.chosen", block, case=case)
    others = [id for label, ids in lists.items() if label != case for id in ids]
    nodes.pass_over(view, others, lists[case], block, block.scope)
    if lists[case]:
        nodes.enter(view, lists[case][0], block, block.scope)
    else:
        close(view, block, Result("succeeded"))


def next_round(view: RunView, block: Node) -> None:
    nodes.open_block(view, block)
    block.state["round"] = block.state.get("round", 0) + 1
    if block.state["round"] > 1:
        shown.renew(view.run)
    view.log("loop.round", block, round=block.state["round"])
    nodes.enter(view, view.spec(block).lists["do"][0], block, block.scope)


def _round_ended(view: RunView, block: Node, node: Node, result: Result) -> None:
    if result.status != "succeeded" or block.stopping:
        close(view, block, result)
    else:
        block.data = result.output
        nodes.ready(view, block, "until")


def judge_round(view: RunView, block: Node, done: bool) -> None:
    rounds = block.state["round"]
    view.log("loop.judged", block, round=rounds, done=done)
    if done:
        close(view, block, Result("succeeded", block.data))
    elif rounds < block.state.get("max_rounds", view.spec(block).options["max_rounds"]):
        next_round(view, block)
    else:
        message = f"Loop {block.name!r} did not meet its condition in {rounds} rounds. A retry grants more rounds."
        nodes.fail(view, block, "attempt_limit", message)


def open_guard(view: RunView, block: Node) -> None:
    nodes.open_block(view, block)
    nodes.enter(view, view.spec(block).lists["do"][0], block, block.scope, DO)


def _guard_ended(view: RunView, block: Node, node: Node, result: Result) -> None:
    lists = view.spec(block).lists
    if node.lane == ALWAYS:
        close(view, block, result if result.status == "failed" else Result(*block.state["result"]))
        return
    fallback = lists.get("fallback")
    caught = node.lane == DO and result.status == "failed" and fallback is not None and not block.stopping
    if result.status == "failed" and node.lane == DO:  # A fallback that is retried still has to see this one.
        block.data = view.log("guard.failed", block, payloads.dumps(result.error, "The failure"), caught=caught)
    if caught or result.status != "failed":  # Otherwise a retry may yet reach them.
        _skip_unreached(view, block, keep=fallback or [] if caught else [])
    if caught and fallback:
        view.save(block)
        nodes.enter(view, fallback[0], block, block.scope, FALLBACK)
        return
    result = Result("succeeded") if caught else result
    if always := lists.get("always"):
        if "result" in block.state:
            forks.note_repeat(view, block, always)
        elif "fork" in view.run.state:
            forks.align(view, block, always)
        block.state["result"] = list(result)
        view.save(block)
        nodes.enter(view, always[0], block, block.scope, ALWAYS)
    else:
        close(view, block, result)


def _skip_unreached(view: RunView, block: Node, keep: list[str]) -> None:
    lists = view.spec(block).lists
    kept = {spec.name for spec in view.graph.within(keep)}
    for spec in view.graph.within([*lists["do"], *lists.get("fallback", ())]):
        latest = view.latest(block.scope + spec.name)
        if spec.name not in kept and (latest is None or latest.born < block.born):
            nodes.skipped(view, spec.id, block, block.scope)


def open_first(view: RunView, block: Node) -> None:
    heads = [ids[0] for ids in view.spec(block).lists.values()]
    nodes.open_block(view, block)
    block.state["open"] = len(heads)
    # Of several signals that came early, the earliest wins.
    for lane, head in sorted(enumerate(heads), key=lambda case: waits.mail_order(view, block.scope, case[1])):
        nodes.enter(view, head, block, block.scope, lane)


def wait_ended(view: RunView, block: Node, node: Node) -> None:
    """The race is `settled` only by a wait that did not fail. Until then, a retry may yet reach any case."""
    lists = list(view.spec(block).lists.items())
    case, taken = lists[node.lane]
    view.save(block)
    if "winner" not in block.state:
        block.state.update(winner=node.lane, case=case)
        view.log("route.chosen", block, case=case)
        for wait in _waits_of(view, block):
            if wait.status in LIVE:
                if wait.phase == OPEN:  # A job that is being submitted.
                    stopping.stop_inside(view, wait)
                stopping.stop(view, wait)
    if result_of(node).status == "succeeded":
        block.state["settled"] = True
        losers = [ids for label, ids in lists if label != case]
        others = [id for ids in losers for id in chain(ids[1:], *view.graph.specs[ids[0]].lists.values())]
        nodes.pass_over(view, others, taken, block, block.scope)


def race_again(view: RunView, block: Node) -> None:
    """The winner failed and is retried, so the others start again too. A job that lost is not submitted twice."""
    losers = [wait for wait in _waits_of(view, block) if wait.lane != block.state["winner"] and wait.kind != "job"]
    for name in ("winner", "case", "result"):
        del block.state[name]
    block.state["open"] += len(losers)
    for wait in losers:
        wait.last, wait.error = False, None
        wait.state.pop("stopping", None)
        nodes.begin(view, wait)


def _waits_of(view: RunView, block: Node) -> list[Node]:
    names = (view.graph.specs[ids[0]].name for ids in view.spec(block).lists.values())
    return [wait for name in names if (wait := view.latest(block.scope + name))]


def _case_ended(view: RunView, block: Node, node: Node, result: Result) -> None:
    state = block.state
    state["open"] -= 1
    if node.lane == state.get("winner"):
        state["result"] = list(result)
    view.save(block)
    if not state["open"]:
        close(view, block, Result(*state.get("result", ["cancelled"])))


def open_parallel(view: RunView, block: Node) -> None:
    branches = view.spec(block).lists.values()
    nodes.open_block(view, block)
    block.state.update(open=len(branches), failed=0, outputs={})
    view.fanned.add(block.path)
    for lane, ids in enumerate(branches):
        nodes.enter(view, ids[0], block, block.scope, lane)


def open_each(view: RunView, block: Node, count: int) -> None:
    nodes.open_block(view, block)
    block.state.update(count=count, next=0, open=0, parked=0, failed=0)
    view.fanned.add(block.path)
    fill(view, block)


def _lane_of_fan_ended(view: RunView, block: Node, node: Node, result: Result) -> None:
    block.state["open"] -= 1
    block.state["failed"] += result.status == "failed"
    if block.kind == "parallel":
        block.state["outputs"][str(node.lane)] = result.output
    fill(view, block)


def fill(view: RunView, block: Node) -> None:
    """Start as many items as the limit allows, and join once nothing is open."""
    if block.status != "running" or block.phase != OPEN:
        return
    spec, state = view.spec(block), block.state
    tolerated = spec.options.get("max_failures")
    too_many = tolerated is not None and state["failed"] > tolerated
    view.save(block)
    if block.stopping:
        state.pop("again", None)
    elif "again" in state:  # Items that a retry has lined up go before any other.
        if has_room(view, block):
            view.agenda.append(("again", block))
        return
    if block.kind == "each" and not (too_many or block.stopping):
        while state["next"] < state["count"] and has_room(view, block):
            nodes.enter(view, spec.lists["do"][0], block, f"{block.path}[{state['next']}]/", state["next"])
            state["next"] += 1
            state["open"] += 1
    if state["open"]:
        return
    collects = spec.options.get("on_error") == "collect"
    if block.stopping:
        close(view, block, Result("cancelled"))
    elif state["failed"] and (too_many or not collects):
        first = failed_lanes(view, block)[0]
        error = first.error
        if collects and error:
            cause = f"The first was {error['path']}: {error['message']}"
            message = f"{state['failed']} items of {block.name!r} failed, and max_failures is {tolerated}. {cause}"
            error = nodes.error_of(block, "too_many_failures", message)
        close(view, block, Result("failed", error=error, path=first.path))
    else:
        nodes.ready(view, block, "join")


def has_room(view: RunView, block: Node) -> bool:
    return bool(block.state["open"] - block.state["parked"] < view.spec(block).options["limit"])


def failed_lanes(view: RunView, block: Node) -> list[Node]:
    path = block.path
    found = view.select(
        "n.base >= %(prefix)s AND n.base < %(prefix)s || chr(1114111)"
        " AND n.parent = %(path)s AND n.last AND n.error IS NOT NULL",
        lambda node: node.parent == path and node.last and result_of(node).status == "failed",
        prefix=f"{path}[" if block.kind == "each" else block.scope,
        path=path,
    )
    return sorted(found, key=lambda node: node.lane)


def _call_ended(view: RunView, caller: Node, node: Node, result: Result) -> None:
    """A node that called others, such as an agent its tools, goes on when all have ended, however they ended."""
    caller.state["open"] -= 1
    view.save(caller)
    if caller.state["open"]:
        return
    if caller.stopping:
        nodes.cancel(view, caller)
    else:
        nodes.ready(view, caller, "resume")


LANE_ENDED: dict[str, Callable[[RunView, Node, Node, Result], None]] = {
    "route": lambda view, block, node, result: close(view, block, result),
    "loop": _round_ended,
    "guard": _guard_ended,
    "first": _case_ended,
    "parallel": _lane_of_fan_ended,
    "each": _lane_of_fan_ended,
    "agent": _call_ended,
    "team": _call_ended,
}
