"""A team calls one member at a time, each as a row of its own, until one answers."""

from typing import Any

from ledgerflow.common.service import patiently
from ledgerflow.models.ledger.rows import OPEN, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries import model_calls
from ledgerflow.models.queries.model_calls import Ending, Message
from ledgerflow.orchestrator.engine.outcomes import Call, Called, Failed, Outcome, Succeeded
from ledgerflow.worker.execution.attempt import Attempt


def execute(attempt: Attempt) -> Outcome:
    node, spec = attempt.node, attempt.spec
    members: list[str] = node.state.get("members", [])
    paths = [f"{node.path}.{name}-{number}" for number, name in enumerate(members, 1)]
    successor, state = spec.options["start"], dict[str, Any]()
    if members:
        ended = patiently(lambda: model_calls.endings(attempt.host.ledger.db, node.run_id, paths))
        last = ended[paths[-1]]
        if last.error:
            return failed_by(last)
        if "handoff" not in last.state:
            return Succeeded(last.output or "null")
        if len(members) - node.state.get("forgiven", 0) > spec.options["max_handoffs"]:
            message = f"Team {node.name!r} used its {spec.options['max_handoffs']} handoffs. A retry grants more."
            more = {"forgiven": len(members) - 1}
            return Failed("handoff_limit", message, True, record=lambda view, row: row.state.update(more))
        successor = last.state["handoff"]["to"]
        for name, path in zip(members, paths, strict=True):
            if name == successor:  # One that comes back has no fresh budget.
                state = {key: value for key, value in ended[path].state.items() if key in ("spent", "added")}
        state["handed"] = {"by": members[-1], "head": last.state["head"], "brief": last.state["handoff"]["brief"]}
    call = Call(spec.attached[successor], f"{successor}-{len(members) + 1}", "{}", state)
    return Called([call], record=lambda view, row: row.state.update(members=[*members, successor]))


def inheritance(messages: list[Message], handed: dict[str, Any]) -> list[Message]:
    """Whole pairs of calls and results, then the brief."""
    pairs = [message for message in messages if message["role"] == "tool" or message.get("tool_calls")]
    return [*pairs, {"role": "user", "content": f"{handed['by']} handed this work to you: {handed['brief']}"}]


def failed_by(child: Ending) -> Failed:
    """Fail as a block does, so that a retry goes on inside the child."""
    error = child.error or {}

    def record(view: RunView, node: Node) -> None:
        node.phase = OPEN
        node.state.update(cause=child.path, open=1)

    details: dict[str, Any] = {name: error[name] for name in ("raw", "budget") if name in error}
    return Failed(error["code"], error["message"], True, details, record=record)
