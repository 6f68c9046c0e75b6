"""Approvals of tool calls that still hold. The outermost agent or team keeps them, from round to round."""

from collections.abc import Callable
from typing import Any

from ledgerflow.models import payloads
from ledgerflow.models.model_calls import Ending
from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator.outcomes import Prepared
from ledgerflow.worker.attempt import Attempt


def ask_unless_covered(attempt: Attempt, needed: bool, subject: str) -> Prepared:
    call = payloads.loads(subject)
    grant = attempt.spec.options["grant"]
    digest = payloads.digest([call["tool"], grant["function"], call["arguments"]])
    key = f"{grant['agent']}:{digest}"

    def covered(view: RunView, node: Node) -> bool:
        node.state["call"] = digest
        view.save(node)
        rounds = view.rounds(_keeper(view, node).base)
        return any(row.state.get("grants", {}).get(key, 0) > view.now for row in rounds)

    return Prepared(needed and not attempt.transact(covered), subject)


def keep(verdict: Ending, grant: dict[str, Any]) -> Callable[[RunView, Node], None]:
    def record(view: RunView, node: Node) -> None:
        keeper = _keeper(view, node)
        for agent in grant["agents"]:
            keeper.state.setdefault("grants", {})[f"{agent}:{verdict.state['call']}"] = verdict.at + grant["seconds"]
        view.save(keeper)

    return record


def _keeper(view: RunView, node: Node) -> Node:
    return [row for row in (node, *view.ancestors(node)) if row.kind in ("agent", "team")][-1]
