"""A person's decision or answer. It is bound to the event that holds the subject which was shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ledgerflow.common.errors import AlreadyDecided, InvalidInput, NotAllowed
from ledgerflow.models.ledger.rows import LIVE, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import edits, notes, payloads, redaction, schemas
from ledgerflow.models.values.offers import Offer, offer, offered_objects, spelled
from ledgerflow.orchestrator.engine import nodes, offers
from ledgerflow.orchestrator.engine.offers import Pending
from ledgerflow.orchestrator.engine.outcomes import Checked

UNCHANGED: Any = object()
MAX_COMMENT = 10_000


@dataclass(frozen=True)
class Decision:
    path: str
    subject: int
    approve: bool
    by: str
    groups: Sequence[str] = ()
    comment: str = ""
    value: Any = UNCHANGED


def ask(view: RunView, node: Node, needed: bool = True) -> None:
    if not needed:
        _conclude(view, node, "approved", auto=True)
        return
    options = view.spec(node).options
    node.state.update(approvers=options["approvers"], votes=[], escalated=False)
    _await_person(view, node, options["timeout"])


def may_decide(approvers: Sequence[str] | None, by: str, groups: Sequence[str]) -> bool:
    """An entry names a person or a group; `group:NAME` names only a group."""
    if approvers is None:
        return True
    return any(
        entry.removeprefix("group:") in groups or (entry == by and not entry.startswith("group:"))
        for entry in approvers
    )


def decide(view: RunView, decision: Decision) -> Pending | None:
    node = view.node(decision.path)
    spec, state = view.spec(node), node.state
    _check(view, node, decision)
    said: dict[str, Any] = {"by": decision.by, "comment": decision.comment or None}
    if not decision.approve:
        view.log("approval.rejected", node, subject=node.data, **said)
        _decline(view, node, "on_reject", "rejected", f"{decision.by} rejected {node.name!r}", **said)
        return None
    if node.kind == "ask":
        if decision.value is UNCHANGED:
            raise InvalidInput(f"{node.name!r} asks a question. Give the answer as the value.")
        what, has_validators = f"The answer to {node.name!r}", bool(spec.options.get("verify"))
        return _offer(view, node, offer(decision.value, spec.output, what, has_validators=has_validators), said)
    if decision.value is not UNCHANGED and (edit := _edit(view, node, decision.value)):
        return _offer(view, node, edit, said)
    if decision.by in state["votes"]:
        raise AlreadyDecided(f"{decision.by} has already approved {node.name!r}. It needs another person's approval.")
    _vote(view, node, said)
    return None


def _edit(view: RunView, node: Node, value: Any) -> Offer | None:
    """None if it changes nothing."""
    options, what = view.spec(node).options, f"The edited value for {node.name!r}"
    schema, stored = options["subject"], notes.parse(view.payload(node.data))
    spelt, before = spelled(value, schema, what), notes.plain(stored)
    data = redaction.restore(spelt, before, schema, what)
    if edits.is_same(stored, data):
        return None
    if not options.get("editable", True):
        raise InvalidInput(f"{node.name!r} cannot be edited. Approve it as it is, or reject it with a comment.")
    if data == spelt and (whole := offered_objects(value, schema, what, has_validators=bool(options.get("verify")))):
        return whole
    edit = edits.compared(stored, data)
    merged = redaction.noting_copies(edits.as_secret_as(stored, edits.merged(edit)), redaction.secrets_in(stored, {}))
    # A class that the schema does not know may have validators too.
    needs_worker = bool(options.get("verify")) or any("type" in one.note for one in notes.all_in(stored))
    schemas.checked(notes.plain(merged), schema, what, excused=lambda path: edits.is_unchanged_at(edit, path))
    return Offer(payloads.dumps(merged, what), needs_worker)


def verified(view: RunView, node: Node, outcome: Checked) -> None:
    """If the value's validators refuse it, the request is open again as it was."""
    given = node.state.pop("offer")
    _set_alarm(view, node)
    if outcome.payload is not None:
        offers.accept(view, node, given)
        _accept(view, node, outcome.payload, given["said"])
    else:
        node.error = offers.refuse(view, node, given, outcome.problem, by=given["said"]["by"])
        _announce(view, node)


def _offer(view: RunView, node: Node, value: Offer, said: dict[str, Any]) -> Pending | None:
    """Take an edit or an answer that fits its schema."""
    if value.needs_worker:
        return offers.submit(view, node, view.log("approval.offered", node, value.text, by=said["by"]), said=said)
    _accept(view, node, value.text, said)
    return None


def _accept(view: RunView, node: Node, value: str, said: dict[str, Any]) -> None:
    if node.kind == "ask":
        nodes.succeed(view, node, value, **said)
        return
    # Earlier approvals were for another subject.
    node.data, node.state["votes"] = view.log("approval.edited", node, value, by=said["by"]), []
    _vote(view, node, said)


def _vote(view: RunView, node: Node, said: dict[str, Any]) -> None:
    votes = node.state["votes"]
    votes.append(said["by"])
    view.save(node)
    view.log("approval.approved", node, subject=node.data, **said)
    if len(votes) >= view.spec(node).options["required"]:
        _conclude(view, node, "approved", approvers=votes, **said)


def fall_due(view: RunView, node: Node) -> None:
    options, state = view.spec(node).options, node.state
    if state["deadline"] is None or view.now < state["deadline"]:
        view.log("node.reminded", node, approvers=state["approvers"], deadline=state["deadline"])
        _set_alarm(view, node)
    elif (escalation := options.get("escalate")) and not state["escalated"]:
        state.update(approvers=escalation["approvers"], escalated=True)
        view.log("approval.escalated", node, approvers=state["approvers"])
        _await_person(view, node, escalation["timeout"])
    else:
        view.log("approval.timed_out", node)
        _decline(view, node, "on_timeout", "approval_timeout", f"Nobody decided {node.name!r} in time")


def _check(view: RunView, node: Node, decision: Decision) -> None:
    state = node.state
    if "offer" in state and node.status in LIVE:
        raise AlreadyDecided(f"A worker is still checking the value that was given for {node.path!r}. Wait for that.")
    if node.status != "waiting_human":
        outcome = state.get("decision") or node.status
        raise AlreadyDecided(f"{node.path!r} is no longer open: it is {outcome}. Nothing was changed.")
    if node.data != decision.subject:
        raise AlreadyDecided(f"The subject of {node.path!r} changed after it was shown. Look at it again, then decide.")
    if state["deadline"] is not None and view.now >= state["deadline"]:
        raise AlreadyDecided(f"The deadline for {node.path!r} has passed. Nothing was changed.")
    if not may_decide(state["approvers"], decision.by, decision.groups):
        raise NotAllowed(f"{decision.by} may not decide {node.name!r}. Those who may: {', '.join(state['approvers'])}.")
    if len(decision.comment) > MAX_COMMENT:
        raise InvalidInput(f"The comment has {len(decision.comment)} characters. Shorten it to {MAX_COMMENT}.")


def _await_person(view: RunView, node: Node, timeout: float | None) -> None:
    node.state["deadline"] = None if timeout is None else view.now + timeout
    _set_alarm(view, node)
    _announce(view, node)


def _announce(view: RunView, node: Node) -> None:
    state = node.state
    view.log("node.waiting_human", node, subject=node.data, approvers=state["approvers"], deadline=state["deadline"])


def _set_alarm(view: RunView, node: Node) -> None:
    every = view.spec(node).options.get("remind_every")
    alarms = [at for at in (node.state["deadline"], every and view.now + every) if at]
    nodes.wait(view, node, "waiting_human", min(alarms, default=None))


def _decline(view: RunView, node: Node, handler: str, code: str, message: str, **said: Any) -> None:
    spec = view.spec(node)
    back = spec.options.get(handler)
    node.state["decision"] = "rejected" if code == "rejected" else "timed_out"
    message += f": {said['comment']}" if said.get("comment") else "."
    if back:
        previous = view.previous(node)
        rounds = node.state["rounds"] = previous.state["rounds"] + 1 if previous and "back_to" in previous.state else 1
        if rounds >= back["max_rounds"]:
            nodes.fail(view, node, "attempt_limit", f"{message} That was round {rounds} of {back['max_rounds']}.")
            return
        node.state["back_to"] = back["spec"]
    elif handler in spec.lists:
        node.state["handler"] = handler
    else:
        nodes.fail(view, node, code, message, **{name: value for name, value in said.items() if value})
        return
    _conclude(view, node, node.state["decision"], **said)


def _conclude(view: RunView, node: Node, decision: str, comment: str | None = None, **fields: Any) -> None:
    node.state["decision"] = decision
    head = payloads.dumps({"decision": decision, "by": None, "comment": comment or "", **fields}, "The decision")
    nodes.succeed(view, node, f'{head[:-1]},"value":{view.payload(node.data)}}}', decision=decision)
