"""A fork is planned like any run, but takes its source's results for the nodes before the fork's path."""

from typing import Any

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.graphs.graph import Graph, Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, unsettled

REUSABLE = ("step", "action", "llm", "agent", "team", "job", "approval", "ask", "wait_for", "sleep")
_DECISION = ("decision", "handler", "back_to", "rounds")
Origin = dict[str, Any]


def check(source: RunView) -> None:
    """Refuses a run whose results no longer hold, or whose effects are not all known."""
    if "rollback" in source.run.state:
        raise InvalidState(f"Run {source.run.id} was rolled back, so its results no longer hold. Start a new run.")
    check_source(source)
    if live := [row for row in source.live() if row.kind in ("action", "job")]:
        raise InvalidState(
            f"{live[0].path!r} has not ended, and a fork would do it again. "
            "Wait for it, resolve it or cancel the run first."
        )
    if failed := unsettled.failed_in(source):
        raise InvalidState(
            f"An attempt at {failed[0].path!r} may have taken effect, and a fork would do it again under a new key. "
            "Retry it or resolve it first."
        )


def origin(source: RunView, node: Node) -> Origin:
    """What a fork has to remember about its source."""
    race = None
    for block in source.ancestors(node):
        if block.kind in REUSABLE:  # A tool call or a submission runs again only with its owner.
            node = block
        elif "rollback" in block.state:  # None of its results hold.
            node, race = block, None
        elif block.kind == "first" and any(ids[0] == node.spec for ids in source.spec(block).lists.values()):
            race = block.path  # A fork from one of its waits starts them all.
    return {"run": source.run.id, "path": node.path, "born": node.born, "lanes": _lanes(source, node), "race": race}


def repeated(source: RunView, start: Node, current: Graph) -> list[Node]:
    """The finished actions and jobs that a fork from `start`, on the `current` graph, would or may run again."""
    fork = origin(source, start)

    def took_effect(node: Node) -> bool:
        if node.kind not in ("action", "job", "agent", "team"):
            return False
        if node.kind in ("agent", "team"):  # One that was itself reused has no rows for its tools.
            return "reuse" in node.state and node.spec in current.specs and _can_act(current, current.specs[node.spec])
        return (node.status == "succeeded" or "late" in node.state) and "owner" not in node.state

    done = source.select("n.kind IN ('action', 'job', 'agent', 'team')", took_effect)
    return [node for node in done if not _is_reused(source, fork, node, current)]


def check_source(view: RunView) -> None:
    """Refuses a fork whose source has undone an action that it reused."""
    if "fork" not in view.run.state or view.in_run(source := view.run.state["fork"]["run"], ".rollback") is None:
        return
    reused = view.select("n.kind = 'action'", lambda node: node.kind == "action" and "reuse" in node.state)
    if undone := next((node for node in reused if view.in_run(source, f"{node.path}.compensate")), None):
        raise InvalidState(
            f"Run {source} was rolled back, so {undone.path!r}, which this fork reused, no longer holds."
        )


def relying_on(source: RunView, actions: list[Node]) -> str | None:
    """The id of a fork that reuses one of these actions, and was neither cancelled nor rolled back.

    One of its own forks that has failed does not count: `check_source` keeps that from going on.
    """
    relying: set[str] = set()
    for run in source.later_forks():
        fork = run.state["fork"]
        own = fork["run"] == source.run.id and any(_is_reused(source, fork, node, source.graph) for node in actions)
        if own or fork["run"] in relying:
            if run.status != "cancelled" and "rollback" not in run.state and not (own and run.status == "failed"):
                return run.id
            relying.add(run.id)
    return None


def _is_reused(source: RunView, fork: Origin, node: Node, graph: Graph) -> bool:
    owner = [row for row in (node, *source.ancestors(node)) if row.kind in REUSABLE or "rollback" in row.state][-1]
    if owner.spec not in graph.specs or owner.parent == fork["race"] or not _precedes(source, fork, owner):
        return False
    return _was_handled(source, fork, owner) if owner.status == "failed" else owner.status in ("succeeded", "skipped")


def _can_act(graph: Graph, spec: Spec) -> bool:
    return spec.kind == "action" or any(_can_act(graph, graph.specs[id]) for id in spec.attached.values())


def reuse(view: RunView, node: Node) -> bool:
    """Settle a row from the source run, if the row there does not depend on the fork's path."""
    fork = view.run.state["fork"]
    if node.kind not in (*REUSABLE, "each", "workflow") or node.ticket or node.attempt or node.parent == fork["race"]:
        return False
    if (old := _counterpart(view, node)) is None:
        return False
    if node.kind == "workflow":
        return "rollback" in old.state and _reuse_undone(view, node, old)
    beside = _is_beside(view, fork, node)
    if node.kind == "each":  # The results of its items hold only for the same list.
        if "count" not in old.state:
            return False
        node.state.update(reuse=old.data, count=old.state["count"])
        nodes.ready(view, node, "reuse")
    elif old.status == "succeeded":
        node.state.update({name: old.state[name] for name in _DECISION if name in old.state}, reuse=old.output)
        nodes.ready(view, node, "reuse")  # A worker copies it, so that no one transition copies a whole run.
    elif old.status == "skipped" and "by" in old.state:
        view.log("node.skipped", node, reused=True)
        nodes.end(view, node, "skipped")
    elif old.status == "failed" and old.error and old.ended_at and _was_handled(view, fork, node):
        view.log("node.failed", node, error=old.error, reused=True)
        nodes.end(view, node, "failed", error=old.error)
    elif old.status == "cancelled" and view.node(node.parent or "").kind == "first" and not beside:
        nodes.wait(view, node, "waiting", None)  # It lost the race, and the winner is about to be reused.
    else:
        return False
    return True


def _reuse_undone(view: RunView, workflow: Node, old: Node) -> bool:
    """A sub-workflow that was rolled back either fails as it did, or runs again from its start."""
    if not (old.error and _was_handled(view, view.run.state["fork"], workflow)):
        workflow.state["afresh"] = True
        return False
    workflow.state["rollback"] = old.state["rollback"]
    view.log("node.failed", workflow, error=old.error, reused=True)
    nodes.end(view, workflow, "failed", error=old.error)
    return True


def case(view: RunView, route: Node) -> str | None:
    """The branch that the source took, since the results after it hold for no other."""
    old = _counterpart(view, route) if route.kind == "route" else None
    taken: str | None = old.state.get("case") if old else None
    return taken if taken in view.spec(route).lists else None


def verdict(view: RunView, loop: Node, done: bool) -> bool:
    """A round that was reused ends as it did in the source."""
    fork = view.run.state.get("fork")
    if not fork or (old := _counterpart(view, loop)) is None or "round" not in old.state:
        return done
    if "max_rounds" in old.state:  # A retry granted more.
        loop.state.setdefault("max_rounds", old.state["max_rounds"])
    if view.find(fork["path"]) and not _is_beside(view, fork, loop):
        return done
    return loop.state["round"] >= old.state["round"] and (done or old.status == "succeeded")


def _counterpart(view: RunView, node: Node) -> Node | None:
    """The source's row at this path, if it began before the fork's path or beside it."""
    fork = view.run.state["fork"]
    if any("afresh" in block.state for block in view.ancestors(node)):
        return None
    old = view.in_run(fork["run"], node.path)
    return old if old and _precedes(view, fork, node, old.born) else None


def _precedes(view: RunView, fork: Origin, node: Node, born: int | None = None) -> bool:
    """`born` is that of the source's row, if `node` is the fork's."""
    return node.path != fork["path"] and ((born or node.born) < fork["born"] or _is_beside(view, fork, node))


def _is_beside(view: RunView, fork: Origin, node: Node) -> bool:
    lanes = fork["lanes"]
    return any(lanes.get(path, lane) != lane for path, lane in _lanes(view, node).items())


def note_repeat(view: RunView, guard: Node, always: list[str]) -> None:
    """A retry makes a guard clean up once more, under later paths. A fork has to take that last pass."""
    rows = (view.latest(guard.scope + spec.name) for spec in view.graph.within(always))
    guard.state["passed"] = {row.base: row.round for row in rows if row}


def align(view: RunView, guard: Node, always: list[str]) -> None:
    """Skip the paths of the source's earlier passes."""
    old = view.in_run(view.run.state["fork"]["run"], guard.path)
    passed = guard.state["passed"] = old.state.get("passed", {}) if old else {}
    for spec in view.graph.within(always):
        base = guard.scope + spec.name
        for _ in range(getattr(view.latest(base), "round", 0), passed.get(base, 0)):
            nodes.skipped(view, spec.id, guard, guard.scope)


def _was_handled(view: RunView, fork: Origin, node: Node) -> bool:
    """A failure beside the fork's path runs again, unless reused results were built on it."""
    beside = _is_beside(view, fork, node)
    for block in view.ancestors(node):
        spec = view.spec(block)
        if "fallback" in spec.lists or spec.options.get("on_error") == "collect":
            old = view.in_run(fork["run"], block.path) if beside and _is_beside(view, fork, block) else None
            if not beside or (old and old.status == "succeeded"):
                return True
    return False


def _lanes(view: RunView, node: Node) -> dict[str, int]:
    """Which lane of each enclosing fan-out a row is in."""
    lanes, child = {}, node
    for block in view.ancestors(node):
        if block.kind in nodes.FANS:
            lanes[block.path] = child.lane
        child = block
    return lanes
