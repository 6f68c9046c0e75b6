"""Waits for a signal or a time. A signal that comes early is kept in the run's mail until a node takes it."""

from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import nodes

MAX_MAIL = 10_000


def sleep_until(view: RunView, node: Node, until: float) -> None:
    nodes.wait(view, node, "waiting", until)
    view.log("node.waiting", node, until=until)


def wait_for_signal(view: RunView, node: Node) -> None:
    timeout = view.spec(node).options.get("timeout")
    listen(view, node, None if timeout is None else view.now + timeout)
    if (seq := take_mail(view, node)) is not None:
        receive(view, node, seq)
    else:
        view.log("node.waiting", node, until=node.due_at)


def listen(view: RunView, node: Node, until: float | None) -> None:
    nodes.wait(view, node, "waiting", until)
    node.slot = listener_slot(view, node.name)


def listener_slot(view: RunView, name: str) -> str:
    return f"{view.run.id}:{name}"


def receive(view: RunView, node: Node, seq: int) -> None:
    view.log("node.succeeded", node, signal=seq)
    nodes.end(view, node, "succeeded", seq)


def time_out(view: RunView, node: Node) -> None:
    if node.kind == "sleep":
        nodes.succeed(view, node, "null")
    else:
        seconds = view.spec(node).options["timeout"]
        nodes.fail(view, node, "signal_timeout", f"No signal {node.name!r} came within {seconds:g} s.")


def take_mail(view: RunView, node: Node) -> int | None:
    mail = view.run.state.get("mail", [])
    for index, (address, seq) in enumerate(mail):
        if address in (node.name, node.base, node.path):
            del mail[index]
            return int(seq)
    return None


def mail_order(view: RunView, scope: str, spec_id: str) -> float:
    name = view.graph.specs[spec_id].name
    early = (seq for address, seq in view.run.state.get("mail", ()) if address in (name, scope + name))
    return float(next(early, "inf"))
