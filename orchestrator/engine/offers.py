"""A value from outside whose type has validators waits on its row until a worker has run them.

The caller learns the verdict from the row's events: the one that ends the check names the offer.
"""

import copy
from typing import Any, NamedTuple

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.ledger.rows import ENDED_RUN, LIVE, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine import nodes

PHASE = "verify"
ACCEPTED = "value.accepted"
_REFUSED = {"approval": "approval.refused", "ask": "approval.refused", "wait_for": "signal.refused"}
_HELD_FIELDS = ("status", "phase", "attempt", "error", "slot", "due_at", "started_at", "ended_at")


class Pending(NamedTuple):
    """An offer that has no verdict yet. With no `path`, no node has taken it."""

    path: str | None
    seq: int


def submit(view: RunView, node: Node, seq: int, **facts: Any) -> Pending:
    node.state["offer"] = {"seq": seq, **payloads.storable(facts)}
    nodes.ready(view, node, PHASE)
    return Pending(node.path, seq)


def accept(view: RunView, node: Node, offer: dict[str, Any], payload: str | None = None) -> int:
    return view.log(ACCEPTED, node, payload, offer=offer["seq"])


def refuse(
    view: RunView, node: Node, offer: dict[str, Any], problem: str, code: str = "invalid_input", **data: Any
) -> nodes.Error:
    error = nodes.error_of(node, code, problem)
    type_ = "value.refused" if "held" in offer else _REFUSED.get(node.kind, "value.refused")
    view.log(type_, node, offer=offer["seq"], error=error, **data)
    return error


def hold(view: RunView, node: Node, text: str, repair: str, by: str) -> Pending:
    """For an output that is given by hand. The blocks around the row stay as they are, so a refusal changes nothing."""
    run = view.run
    held = {name: getattr(node, name) for name in _HELD_FIELDS} | {"state": copy.deepcopy(node.state)}
    held["ticket"] = node.ticket  # An attempt up to this one may yet report.
    held["run"] = [run.status, run.ended_at] if run.status in ENDED_RUN else None
    revision = run.state.get("revision")
    pending = submit(view, node, view.log("value.offered", node, text, by=by), repair=repair, by=by)
    node.state["offer"]["held"] = held
    run.state["held"] = node.path
    if run.state.pop("revision", None) and revision:  # Nobody has to look at the run again because of this.
        run.state["revision"] = revision
    if held["run"]:  # Only a live run is moved to the code that the workers now have.
        run.status, run.ended_at = "running", None
    return pending


def release(view: RunView, node: Node) -> dict[str, Any]:
    """Put a held row back as it was, and return its offer. One that was live is left for `resume`."""
    run, offer = view.run, node.state["offer"]
    held = offer["held"]
    nodes.wait(view, node, "unknown" if held["status"] == "unknown" else "waiting", None)
    node.state = held["state"]
    for name in _HELD_FIELDS:
        setattr(node, name, held[name])
    node.ticket += 1
    del run.state["held"]
    if held["run"]:
        run.status, run.ended_at = held["run"]
    return dict(offer)


def resume(view: RunView, node: Node) -> None:
    """A released row goes on with what it was doing."""
    if node.kind == "wait_for" and node.status == "waiting" and view.run.state.get("mail"):
        view.agenda.append(("listen", node))  # A signal may have come meanwhile.
    if node.status not in LIVE or node.status == "unknown" or node.phase in ("wait", nodes.NEW):
        return
    delay = (node.due_at or 0) - view.now if node.status == "pending" else 0
    nodes.ready(view, node, node.phase, max(0, delay))


def withdraw(view: RunView, scope: str = "") -> None:
    """Before anything else decides the fate of a held row in this scope."""
    if "held" in view.run.state and view.run.state["held"].startswith(scope):
        node = view.node(view.run.state["held"])
        problem = "The run moved on while the value was being checked, so it was not used. Look at the run again."
        refuse(view, node, release(view, node), problem, InvalidState.code)
        resume(view, node)


def drop(view: RunView, node: Node) -> None:
    """The row is being stopped, so the caller who waits for a verdict gets one."""
    problem = f"{node.path or 'The run'!r} was stopped while the value was being checked, so it was not used."
    refuse(view, node, node.state.pop("offer"), problem, InvalidState.code)


def refuse_while_held(view: RunView) -> None:
    if "held" in view.run.state:
        raise InvalidState(
            f"A worker is still checking the output that was given for {view.run.state['held']!r}. "
            "Wait for that, or cancel the run to withdraw it."
        )
