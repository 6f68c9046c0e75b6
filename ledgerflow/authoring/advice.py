"""Finds what builds but is likely to go wrong in production. Advice about one kind of node is in that kind's module."""

from collections.abc import Iterator

from ledgerflow.authoring.kinds.base import Advice, enclosing, kind_of
from ledgerflow.models.graphs.graph import Graph, Spec

MAX_UNCHECKED_CALLS = 4


def advise(graph: Graph) -> list[Advice]:
    found: list[Advice] = []
    _unchecked_calls(graph, graph.root.lists["do"], [], found)
    for spec in sorted(graph.specs.values(), key=lambda spec: spec.kind):  # Keeps advice of one sort together.
        found += kind_of(spec).advise(graph, spec)
    return [*found, *_unbudgeted(graph)]


def _unchecked_calls(graph: Graph, ids: list[str], chain: list[str], found: list[Advice]) -> list[str]:
    """Returns the model calls since the last check, along the path that has the most."""
    for spec in map(graph.specs.__getitem__, ids):
        kind = kind_of(spec)
        if spec.traits.calls_model:
            chain = [*chain, spec.name]
            if len(chain) == MAX_UNCHECKED_CALLS + 1:
                message = (
                    f"{len(chain)} model calls run in a row with no check between them ({', '.join(chain)}), so an "
                    "early mistake is built on. Give one of them check=, or add a step or an approval that verifies."
                )
                found.append(Advice("unchecked_model_calls", spec.id, message))
        if kind.verifies_input or spec.options.checked:
            chain = []
        if not spec.traits.calls_model:
            ends = [_unchecked_calls(graph, inner, chain, found) for inner in spec.lists.values()]
            chain = [] if kind.verifies_output else max(ends, key=len, default=chain)
    return chain


def _unbudgeted(graph: Graph) -> Iterator[Advice]:
    loops: dict[str, Spec] = {}
    for call in (spec for spec in graph.specs.values() if spec.traits.calls_model):
        around = [call, *enclosing(graph, call)]
        if not any(spec.options.budget or spec.options.shared_budgets for spec in around):
            outermost = [spec for spec in around if kind_of(spec).iterates][-1:]
            loops.update({spec.id: spec for spec in outermost})
    for spec in loops.values():
        message = (
            f"The {spec.kind} {spec.name!r} calls a model again and again with no budget. "
            "Give it or its workflow budget=Budget(...), with the most requests, tokens or cost that it may use."
        )
        yield Advice("no_budget", spec.id, message)
