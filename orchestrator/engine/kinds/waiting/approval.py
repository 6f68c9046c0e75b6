"""People approve, edit or reject a subject."""

from collections.abc import Iterator
from typing import Any

from ledgerflow.common.errors import AlreadyDecided, InvalidInput
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Remark
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import edits, notes, payloads, redaction, schemas
from ledgerflow.models.values.offers import Offer, offered_objects, spelled
from ledgerflow.orchestrator.engine.kinds.base import Mark
from ledgerflow.orchestrator.engine.kinds.waiting.person import UNCHANGED, Person, conclude
from ledgerflow.orchestrator.engine.offers import Pending


class Approval(Person):
    def respond(self, view: RunView, node: Node, value: Any, remark: Remark) -> Pending | None:
        if value is not UNCHANGED and (edit := _edit(view, node, value)):
            return self.take(view, node, edit, remark)
        if remark.by in node.state.votes:
            raise AlreadyDecided(f"{remark.by} has already approved {node.name!r}. It needs another person's approval.")
        _vote(view, node, remark)
        return None

    def accept(self, view: RunView, node: Node, value: str, remark: Remark) -> None:
        node.data = view.log("approval.edited", node, value, by=remark.by)
        node.state.votes = []  # They were for another subject.
        _vote(view, node, remark)

    def deploy_problems(self, was: Spec, now: Spec, mark: Mark) -> Iterator[str]:
        if mark.state != "done" and mark.has_data and was.prepared_from != now.prepared_from:
            yield f"{was.name!r} has begun, and is now about something else"

    def output_is_fixed(self, mark: Mark) -> bool:
        """The subject of an open approval will be its output."""
        return mark.state == "done" or (mark.state == "live" and mark.has_data)


def _vote(view: RunView, node: Node, remark: Remark) -> None:
    votes = node.state.votes = [*node.state.votes, remark.by]
    view.save(node)
    view.log("approval.approved", node, subject=node.data, by=remark.by, comment=remark.comment)
    if len(votes) >= view.spec(node).options.required:
        conclude(view, node, "approved", remark, approvers=votes)


def _edit(view: RunView, node: Node, value: Any) -> Offer | None:
    """None if it changes nothing."""
    options, what = view.spec(node).options, f"The edited value for {node.name!r}"
    schema, stored = options.subject_schema, notes.parse(view.payload(node.data))
    spelt, before = spelled(value, schema, what), notes.plain(stored)
    data = redaction.restore(spelt, before, schema, what)
    if edits.is_same(stored, data):
        return None
    if not options.editable:
        raise InvalidInput(f"{node.name!r} cannot be edited. Approve it as it is, or reject it with a comment.")
    if data == spelt and (whole := offered_objects(value, schema, what, has_validators=options.has_validators)):
        return whole
    edit = edits.compared(stored, data)
    merged = redaction.noting_copies(edits.as_secret_as(stored, edits.merged(edit)), redaction.secrets_in(stored, {}))
    # A class that the schema does not know may have validators too.
    needs_worker = options.has_validators or any("type" in one.note for one in notes.all_in(stored))
    schemas.checked(notes.plain(merged), schema, what, excused=lambda path: edits.is_unchanged_at(edit, path))
    return Offer(payloads.dumps(merged, what), needs_worker)
