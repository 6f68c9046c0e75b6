"""Finds what builds but is likely to go wrong in production."""

from collections.abc import Iterator
from dataclasses import dataclass

from ledgerflow.models.graphs.graph import Graph, Spec

MAX_UNCHECKED_CALLS = 4
_MODELS = ("llm", "agent", "team")
_CHECKS = ("step", "approval", "ask")


@dataclass(frozen=True)
class Advice:
    code: str
    spec: str
    message: str


def advise(graph: Graph) -> list[Advice]:
    chains: list[Advice] = []
    _unchecked_calls(graph, graph.root.lists["do"], [], chains)
    return [*chains, *_unreconciled(graph), *_ignored_rejections(graph), *_unbudgeted(graph)]


def _enclosing(graph: Graph, spec: Spec) -> Iterator[Spec]:
    """The spec itself, then the blocks around it."""
    yield spec
    while spec.parent is not None:
        spec = graph.specs[spec.parent]
        yield spec


def _inside(graph: Graph, spec: Spec) -> list[Spec]:
    ids = [*(id for ids in spec.lists.values() for id in ids), *spec.attached.values()]
    return [graph.specs[id] for id in ids]


def _unchecked_calls(graph: Graph, ids: list[str], chain: list[str], found: list[Advice]) -> list[str]:
    """Returns the model calls since the last check, along the path that has the most."""
    for spec in map(graph.specs.__getitem__, ids):
        if spec.kind in _MODELS:
            chain = [*chain, spec.name]
            if len(chain) == MAX_UNCHECKED_CALLS + 1:
                message = (
                    f"{len(chain)} model calls run in a row with no check between them ({', '.join(chain)}), so an "
                    "early mistake is built on. Give one of them check=, or add a step or an approval that verifies."
                )
                found.append(Advice("unchecked_model_calls", spec.id, message))
        if spec.kind in _CHECKS or spec.options.get("checked"):
            chain = []
        if spec.kind not in _MODELS:
            ends = [_unchecked_calls(graph, inner, chain, found) for inner in spec.lists.values()]
            chain = [] if spec.kind in ("loop", "approval") else max(ends, key=len, default=chain)
    return chain


def _unreconciled(graph: Graph) -> Iterator[Advice]:
    for spec in graph.specs.values():
        if spec.unrepeatable and "reconcile" not in spec.reads and not spec.name.endswith(".compensate"):
            message = (
                f"The action {spec.name!r} is not idempotent and has no reconcile, so after a crash or a timeout a "
                "person must find out whether it happened. Give its @action reconcile=, or pass ctx.idempotency_key "
                "to the remote side and set idempotent=True. If it can be repeated or lost without harm, set "
                "harmless=True."
            )
            yield Advice("no_reconcile", spec.id, message)


def _ignored_rejections(graph: Graph) -> Iterator[Advice]:
    """A handler replaces only the rest of its own list. What follows the blocks around it still runs."""
    for approval in (spec for spec in graph.specs.values() if spec.kind == "approval"):
        for handler, steps in approval.lists.items():
            finishes = any(graph.specs[id].kind == "finish" for id in steps)
            informed = {approval.name, *(spec.name for spec in graph.within(steps))}
            for block in list(_enclosing(graph, approval))[1:]:
                informed.add(block.name)
                finishes = finishes and block.kind != "workflow"
                later = None if finishes else block.next
                while later is not None:
                    for action in _blind_actions(graph, graph.specs[later], informed):
                        message = (
                            f"The action {action.name!r} still runs after the {handler} handler of {approval.name!r}, "
                            "and does not read the approval. Move it next to the approval, end the handler with "
                            f"finish(...), or give it a parameter that receives {approval.name!r}."
                        )
                        yield Advice("runs_after_rejection", action.id, message)
                    later = graph.specs[later].next


def _blind_actions(graph: Graph, spec: Spec, informed: set[str]) -> Iterator[Spec]:
    """`informed` holds the nodes whose output tells of the decision, and gains those that read one."""
    if any(ref.source == "node" and ref.name in informed for refs in spec.reads.values() for ref in refs.values()):
        informed.update(inner.name for inner in graph.within([spec.id]))
    elif spec.kind in ("action", "job"):
        yield spec
    elif spec.kind != "approval":
        for inner in _inside(graph, spec):
            yield from _blind_actions(graph, inner, informed)


def _unbudgeted(graph: Graph) -> Iterator[Advice]:
    loops: dict[str, Spec] = {}
    for call in (spec for spec in graph.specs.values() if spec.kind in _MODELS):
        around = list(_enclosing(graph, call))
        if not any(spec.options.get("budget") for spec in around):
            outermost = [spec for spec in around if spec.kind in ("loop", "agent", "team")][-1:]
            loops.update({spec.id: spec for spec in outermost})
    for spec in loops.values():
        message = (
            f"The {spec.kind} {spec.name!r} calls a model again and again with no budget. "
            "Give it or its workflow budget=Budget(...), with the most requests, tokens or cost that it may use."
        )
        yield Advice("no_budget", spec.id, message)
