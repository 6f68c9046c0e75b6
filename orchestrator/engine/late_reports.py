"""An attempt at an action was given up, and has reported after all."""

from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Investigation, Unsettled
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, unknowns, unsettled
from ledgerflow.orchestrator.engine.kinds import rollback
from ledgerflow.orchestrator.engine.outcomes import Crashed, Failed, Outcome, Released, Succeeded, TimedOut


def take(view: RunView, node: Node, ticket: int, outcome: Outcome) -> None:
    if isinstance(outcome, TimedOut | Crashed) or (isinstance(outcome, Failed) and outcome.still_running):
        return
    state, record = node.state, unsettled.of(node)
    was_unknown = state.unknown_ticket == ticket and not (state.investigation and state.investigation.attempt_over)
    if record and str(ticket) in record.abandoned:
        record.abandoned = {key: one for key, one in record.abandoned.items() if key != str(ticket)}
        _of_unsettled(view, node, record, outcome)
    elif isinstance(outcome, Succeeded) and (was_unknown or ticket in state.denied_tickets):
        _result(view, node, ticket, outcome.payload, was_unknown=was_unknown)
    elif was_unknown and state.investigation:
        _no_result(view, node, state.investigation, outcome)


def _of_unsettled(view: RunView, node: Node, record: Unsettled, outcome: Outcome) -> None:
    view.save(node)
    if isinstance(outcome, Succeeded) and node.status in LIVE:
        unknowns.happened(view, node, outcome.payload, late=True)
    elif isinstance(outcome, Succeeded):  # A failed run stays failed until it is retried.
        record.result = view.log("node.late_result", node, outcome.payload)
        shown.renew(view.run, node)
    else:
        view.log("node.attempt_over", node)
        record.ended |= not (isinstance(outcome, Released) or (isinstance(outcome, Failed) and outcome.no_effect))
        if not (record.ended or record.abandoned or record.result):
            unknowns.did_not_happen(view, node)
        elif node.state.investigation and "reconcile" in view.spec(node).reads:
            unknowns.investigate_all(view, node, record)


def _result(view: RunView, node: Node, ticket: int, payload: str, *, was_unknown: bool) -> None:
    state = node.state
    denied = ticket in state.denied_tickets
    if denied:
        state.denied_tickets = [one for one in state.denied_tickets if one != ticket]
    if was_unknown:
        state.unknown_ticket = None
    rerun_not_started = (node.status == "pending" or node.is_held) and node.phase == "run"
    awaited = rerun_not_started or (was_unknown and state.investigation)
    if node.status in LIVE and (awaited or not view.spec(node).unrepeatable):
        unknowns.happened(view, node, payload, late=True)
        return
    view.save(node)
    seq = view.log("node.late_result", node, payload)
    if denied:  # The run went on without this effect, so a rollback has to undo it as well.
        state.late_results = [*state.late_results, seq]
        shown.renew(view.run, node)
        rollback.resume(view)


def _no_result(view: RunView, node: Node, investigation: Investigation, outcome: Outcome) -> None:
    if isinstance(outcome, Released):
        unknowns.run_again(view, node)
    elif isinstance(outcome, Failed) and outcome.definite:
        node.state.investigation = None
        nodes.fail(view, node, outcome.code, outcome.message, late=True)
    else:
        investigation.attempt_over = True
        view.save(node)
        view.log("node.attempt_over", node)
        if "reconcile" in view.spec(node).reads:
            unknowns.investigate(view, node, None, over=True)
