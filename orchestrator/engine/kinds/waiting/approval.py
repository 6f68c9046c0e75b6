"""People approve, edit or reject a subject."""

from collections.abc import Iterator
from typing import Any

from ledgerflow.common.errors import AlreadyDecided
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Remark
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values.offers import edit
from ledgerflow.orchestrator.engine.kinds.base import Mark
from ledgerflow.orchestrator.engine.kinds.waiting.person import UNCHANGED, Person, announce, conclude
from ledgerflow.orchestrator.engine.offers import Pending


class Approval(Person):
    def respond(self, view: RunView, node: Node, value: Any, remark: Remark) -> Pending | None:
        if value is not UNCHANGED:
            options, subject = view.spec(node).options, view.payload(node.data)
            schema, has_validators = options.subject_schema, options.has_validators
            if edited := edit(
                value, subject, schema, node.name, has_validators=has_validators, editable=options.editable
            ):
                return self.take(view, node, edited, remark)
        if remark.by in node.state.votes:
            raise AlreadyDecided(f"{remark.by} has already approved {node.name!r}. It needs another person's approval.")
        _vote(view, node, remark)
        return None

    def accept(self, view: RunView, node: Node, value: str, remark: Remark) -> None:
        assert node.data is not None
        node.state.replaced_subjects = [*node.state.replaced_subjects, node.data]
        node.data = view.log("approval.edited", node, value, by=remark.by)
        others_had_voted = any(name != remark.by for name in node.state.votes)
        node.state.votes, node.state.vote_events = [], ()  # They were for another subject.
        _vote(view, node, remark)
        if others_had_voted and node.status == "waiting_human":  # They believe that their part is done.
            announce(view, node)

    def deploy_problems(self, was: Spec, now: Spec, mark: Mark) -> Iterator[str]:
        if mark.state != "done" and mark.has_data and was.prepared_from != now.prepared_from:
            yield f"{was.name!r} has begun, and is now about something else"

    def output_is_fixed(self, mark: Mark) -> bool:
        """The subject of an open approval will be its output."""
        return mark.state == "done" or (mark.state == "live" and mark.has_data)


def _vote(view: RunView, node: Node, remark: Remark) -> None:
    votes = node.state.votes = [*node.state.votes, remark.by]
    view.save(node)
    seq = view.log("approval.approved", node, subject=node.data, by=remark.by, comment=remark.comment)
    if len(votes) >= view.spec(node).options.required:
        conclude(view, node, "approved", remark, approvers=votes)
    else:
        node.state.vote_events = [*node.state.vote_events, seq]


def record_evidence(text: str | None, view: RunView, node: Node) -> None:
    """`text` has its secrets masked already, so it stays safe to show whatever a later version says of its types."""
    node.state.evidence = None if text is None else view.log("approval.evidence", node, text)
    view.save(node)
