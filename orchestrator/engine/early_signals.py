"""A signal goes to the row that listens for it. One that comes early is kept on the run until a row takes it."""

from bisect import insort

from ledgerflow.models.ledger.rows import Node, split_path
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes

MAX_KEPT = 10_000


def listen(view: RunView, node: Node, until: float | None) -> None:
    nodes.wait(view, node, "waiting", until)
    node.slot = listener_slot(view, node.name)


def listener_slot(view: RunView, name: str) -> str:
    return f"{view.run.id}:{name}"


def is_listening(view: RunView, node: Node) -> bool:
    return node.slot == listener_slot(view, node.name)


def keep(view: RunView, address: str, seq: int) -> None:
    kept = list(view.run.state.early_signals)
    insort(kept, (address, seq), key=lambda signal: signal[1])
    view.run.state.early_signals = kept


def take(view: RunView, node: Node) -> tuple[str, int] | None:
    """The address and event of the oldest signal that is kept for this row."""
    kept, addresses = view.run.state.early_signals, (node.name, node.base, node.path)
    for index, (address, seq) in enumerate(kept):
        if address in addresses:
            view.run.state.early_signals = [*kept[:index], *kept[index + 1 :]]
            return address, seq
    return None


def first_arrival(view: RunView, scope: str, spec_id: str) -> float:
    """The event of the oldest signal that is kept for a node which has no row yet, or infinity."""
    name = view.graph.specs[spec_id].name
    kept = (seq for address, seq in view.run.state.early_signals if split_path(address)[0] in (name, scope + name))
    return float(next(kept, "inf"))
