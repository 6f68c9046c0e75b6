"""Waits for a signal or a time. A signal that comes early is kept in the run's mail until a node takes it."""

from bisect import insort

from ledgerflow.models.ledger.rows import Node, split_path
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import notes
from ledgerflow.orchestrator.engine import nodes, offers
from ledgerflow.orchestrator.engine.offers import Pending
from ledgerflow.orchestrator.engine.outcomes import Checked

MAX_MAIL = 10_000


def sleep_until(view: RunView, node: Node, until: float) -> None:
    nodes.wait(view, node, "waiting", until)
    view.log("node.waiting", node, until=until)


def wait_for_signal(view: RunView, node: Node) -> None:
    timeout = view.spec(node).options.get("timeout")
    put_back(view, node)
    _await_signal(view, node, None if timeout is None else view.now + timeout)


def _await_signal(view: RunView, node: Node, until: float | None) -> None:
    listen(view, node, until)
    if letter := take_mail(view, node):
        receive(view, node, *letter)
    else:
        view.log("node.waiting", node, until=node.due_at)


def look_for_mail(view: RunView, node: Node) -> None:
    if node.status == "waiting" and (letter := take_mail(view, node)):
        receive(view, node, *letter)


def listen(view: RunView, node: Node, until: float | None) -> None:
    nodes.wait(view, node, "waiting", until)
    node.slot = listener_slot(view, node.name)


def listener_slot(view: RunView, name: str) -> str:
    return f"{view.run.id}:{name}"


def receive(view: RunView, node: Node, address: str, seq: int) -> Pending | None:
    if view.spec(node).options.get("verify") or notes.OPENING in view.payload(seq):
        return offers.submit(view, node, seq, address=address, until=node.due_at)
    _accept(view, node, seq, seq)
    return None


def verified(view: RunView, node: Node, outcome: Checked) -> None:
    """If the payload's validators refuse it, the wait goes on."""
    offer = node.state.pop("offer")
    if outcome.payload is not None:
        _accept(view, node, offer["seq"], offers.accept(view, node, offer, outcome.payload))
        return
    node.error = offers.refuse(view, node, offer, outcome.problem, signal=offer["seq"])
    _await_signal(view, node, offer["until"])


def put_back(view: RunView, node: Node) -> None:
    """A signal that a node took but never accepted is kept for the next."""
    if node.kind == "wait_for" and (offer := node.state.pop("offer", None)):
        insort(view.run.state.setdefault("mail", []), [offer["address"], offer["seq"]], key=lambda letter: letter[1])


def _accept(view: RunView, node: Node, signal: int, output: int) -> None:
    view.log("node.succeeded", node, signal=signal)
    nodes.end(view, node, "succeeded", output)


def time_out(view: RunView, node: Node) -> None:
    if node.kind == "sleep":
        nodes.succeed(view, node, "null")
    else:
        seconds = view.spec(node).options["timeout"]
        nodes.fail(view, node, "signal_timeout", f"No signal {node.name!r} came within {seconds:g} s.")


def take_mail(view: RunView, node: Node) -> tuple[str, int] | None:
    mail = view.run.state.get("mail", [])
    for index, (address, seq) in enumerate(mail):
        if address in (node.name, node.base, node.path):
            del mail[index]
            return address, seq
    return None


def mail_order(view: RunView, scope: str, spec_id: str) -> float:
    name = view.graph.specs[spec_id].name
    early = (seq for address, seq in view.run.state.get("mail", ()) if split_path(address)[0] in (name, scope + name))
    return float(next(early, "inf"))
