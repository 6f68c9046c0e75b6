"""A question to a person, whose answer is its output."""

from typing import Any

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.ledger.events import EventData
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Remark
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values.offers import offer
from ledgerflow.models.values.payloads import storable
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.waiting.person import UNCHANGED, Person
from ledgerflow.orchestrator.engine.offers import Pending


class Ask(Person):
    def respond(self, view: RunView, node: Node, value: Any, remark: Remark) -> Pending | None:
        if value is UNCHANGED:
            raise InvalidInput(f"{node.name!r} asks a question. Give the answer as the value.")
        spec = view.spec(node)
        answer = offer(value, spec.output, f"The answer to {node.name!r}", has_validators=spec.options.has_validators)
        return self.take(view, node, answer, remark)

    def accept(self, view: RunView, node: Node, value: str, remark: Remark) -> None:
        nodes.succeed(view, node, value, EventData(by=remark.by, comment=storable(remark.comment)))
