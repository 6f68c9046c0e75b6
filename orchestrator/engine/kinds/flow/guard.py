"""Runs `do`, then `fallback` if that failed, then `always` in any case. The row's `data` is the failure of `do`."""

from collections.abc import Iterator

from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour, Mark

DO, FALLBACK, ALWAYS = 0, 1, 2  # Its branches.


class Guard(Behaviour):
    def begin(self, view: RunView, node: Node) -> None:
        nodes.open_block(view, node)
        nodes.enter(view, view.spec(node).lists["do"][0], node, node.scope, DO)

    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        lists = view.spec(block).lists
        if last.branch == ALWAYS:
            assert block.state.result is not None
            nodes.close(view, block, result if result.status == "failed" else block.state.result)
            return
        fallback, do_failed = lists.get("fallback"), last.branch == DO and result.status == "failed"
        caught = do_failed and fallback is not None and not block.stopping
        if do_failed:  # A fallback that is retried still has to see this failure.
            failure = payloads.dumps(result.error and result.error.dump(), "The failure")
            block.data = view.log("guard.failed", block, failure, caught=caught)
        if caught or result.status != "failed":  # Otherwise a retry may yet reach them.
            _skip_unreached(view, block, keep=fallback or [] if caught else [])
        if caught and fallback:
            view.save(block)
            nodes.enter(view, fallback[0], block, block.scope, FALLBACK)
            return
        result = Result("succeeded") if caught else result
        if always := lists.get("always"):
            _clean_up(view, block, always, result)
        else:
            nodes.close(view, block, result)

    def catches_failures(self, spec: Spec, branch: int | None = None) -> bool:
        return "fallback" in spec.lists and branch in (DO, None)

    def looked_up_at_end(self, view: RunView, node: Node) -> list[str]:
        ids = [id for ids in view.spec(node).lists.values() for id in ids]
        return [node.scope + spec.name for spec in view.graph.within(ids)]

    def is_cleanup(self, child: Node) -> bool:
        return child.branch == ALWAYS

    def reopen(self, view: RunView, block: Node, child: Node) -> None:
        if child.branch == DO:
            block.data = None

    def deploy_problems(self, was: Spec, now: Spec, mark: Mark) -> Iterator[str]:
        if mark.state != "live" and now.lists.get("always") and not was.lists.get("always"):
            yield f"{was.name!r} has ended, so its new always= would be skipped"


def _skip_unreached(view: RunView, block: Node, keep: list[str]) -> None:
    lists = view.spec(block).lists
    kept = {spec.name for spec in view.graph.within(keep)}
    for spec in view.graph.within([*lists["do"], *lists.get("fallback", ())]):
        latest = view.latest(block.scope + spec.name)
        if spec.name not in kept and (latest is None or latest.ordinal < block.ordinal):
            nodes.skipped(view, spec.id, block, block.scope)


def _clean_up(view: RunView, block: Node, always: list[str], result: Result) -> None:
    if block.state.result:
        # After a retry, `always` runs once more, as a later round. A fork has to reuse that last round.
        rows = (view.latest(block.scope + spec.name) for spec in view.graph.within(always))
        block.state.earlier_cleanups = {row.base: row.round for row in rows if row}
    elif fork := view.run.state.fork:
        _skip_earlier_cleanups(view, block, always, view.in_run(fork.run, block.path))
    block.state.result = result
    view.save(block)
    nodes.enter(view, always[0], block, block.scope, ALWAYS)


def _skip_earlier_cleanups(view: RunView, block: Node, always: list[str], old: Node | None) -> None:
    """Use up the paths of the source's earlier rounds, so that the fork's rows line up with its last."""
    if old:
        block.state.earlier_cleanups = old.state.earlier_cleanups
    for spec in view.graph.within(always):
        base = block.scope + spec.name
        latest = view.latest(base)
        for _ in range(latest.round if latest else 0, block.state.earlier_cleanups.get(base, 0)):
            nodes.skipped(view, spec.id, block, block.scope)
