"""How each kind of node behaves: a module named after the kind, with one subclass of `Behaviour`."""

from functools import cache

from ledgerflow.common import discovery
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.graphs.kinds import TRAITS, Kind
from ledgerflow.models.ledger.rows import Node
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


def kind_of(row: Node | Spec) -> Behaviour:
    return _behaviours()[row.kind]


@cache
def _behaviours() -> dict[Kind, Behaviour]:
    """Found on first use, so that the kinds' modules may import the modules that call `kind_of`."""
    found = {}
    for kind in TRAITS:
        if (behaviour := discovery.subclass_in(__name__, kind, Behaviour)) is None:
            raise TypeError(f"The kind {kind!r} has no behaviour. Add {kind}.py under orchestrator/engine/kinds/.")
        found[kind] = behaviour()
    return found
