"""Tells which node of one version of a workflow is which node of another.

A spec's id will not do. Nodes of one name in different branches are numbered in order (`reply`, `reply~2`), and so are
blocks with no name (`parallel`, `parallel_2`), so an edit can give one node's id to another.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ledgerflow.models.graphs.graph import ROOT, Graph, Spec

Branches = tuple[tuple[str, str], ...]


class Place(NamedTuple):
    spec: Spec
    name: str  # With its scope, and without the numbers that tell it from its namesakes.
    branches: Branches  # The name and label of each branch that leads to it.
    inside: frozenset[str]  # For a block with no name of its own, the names in it.


def label(spec: Spec) -> str:
    return re.sub(r"~\d+", "", spec.id)


def places(graph: Graph) -> list[Place]:
    """Of all its nodes, in the order in which they are written."""
    return [place for place in _walk(graph, graph.root, ()) if place.spec.id != ROOT]


def successors(old: Graph, new: Graph) -> dict[str, str]:
    """For each spec of `old` that `new` still has, its id there. One that might be either of two is neither."""
    namesakes: defaultdict[tuple[str, str], tuple[list[Place], list[Place]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((old, new)):
        for place in places(graph):
            namesakes[place.name, place.spec.kind][side].append(place)
    found: dict[str, str] = {}
    for before, after in namesakes.values():
        is_only = len(before) == len(after) == 1 and _is_alike(before[0], after[0])
        for test in (lambda *_: True,) if is_only else (_is_same, _is_in_same_branches, _may_be_same):
            found |= _pair_off(before, after, test)
    return found


def _walk(graph: Graph, spec: Spec, branches: Branches) -> Iterator[Place]:
    traits = spec.traits
    has_branches = traits.takes_case or traits.catches_failures or traits.needs_person
    below = [
        place
        for case, ids in spec.lists.items()
        for id in ids
        for place in _walk(graph, graph.specs[id], (*branches, (spec.name, case)) if has_branches else branches)
    ]
    below += [place for id in spec.attached.values() for place in _walk(graph, graph.specs[id], branches)]
    name, inside = label(spec), frozenset[str]()
    if re.fullmatch(rf"{spec.kind}(_\d+)?", spec.name):
        name, inside = name.removesuffix(spec.name) + spec.kind, frozenset(place.name for place in below)
    yield Place(spec, name, branches, inside)
    yield from below


def _pair_off(before: list[Place], after: list[Place], test: Callable[[Place, Place], bool]) -> dict[str, str]:
    """Take out of both lists the pairs in which each passes the test only with the other."""
    fitting = [(old, new) for old in before for new in after if test(old, new)]
    pairs = [pair for pair in fitting if sum(old is pair[0] or new is pair[1] for old, new in fitting) == 1]
    for old, new in pairs:
        before.remove(old)
        after.remove(new)
    return {old.spec.id: new.spec.id for old, new in pairs}


def _is_alike(old: Place, new: Place) -> bool:
    return old.inside == new.inside or bool(old.inside & new.inside - {old.name})


def _is_same(old: Place, new: Place) -> bool:
    return (old.branches, old.inside) == (new.branches, new.inside)


def _is_in_same_branches(old: Place, new: Place) -> bool:
    return old.branches == new.branches and _is_alike(old, new)


def _may_be_same(old: Place, new: Place) -> bool:
    """No block leads to them by different branches. One may have been put inside a new guard, say."""
    cases = dict(old.branches)
    return _is_alike(old, new) and all(cases.get(block, case) == case for block, case in new.branches)
