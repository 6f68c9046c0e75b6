"""Non-idempotent actions whose outcome is in doubt. One runs again only on proof, or on a person's word."""

from ledgerflow.models import shown
from ledgerflow.models.rows import LIVE, Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import nodes
from ledgerflow.orchestrator.nodes import Error
from ledgerflow.orchestrator.outcomes import Failed, Outcome, Released, Succeeded

CHECKS = 5
MIN_FIRST_CHECK = 1.0  # A request may still be on its way when the call that sent it has given up.


def doubt(view: RunView, node: Node, error: Error, *, over: bool) -> None:
    """`over` says that the attempt has returned, and so can no longer act."""
    node.error = error
    node.state["doubted"] = node.ticket
    node.state["doubt"] = {"worker": node.worker, "over": over, "checks": 0}
    shown.renew(view.run, node)
    view.log("node.in_doubt", node, error=error)
    _check_or_ask(view, node, None)


def reconciled(view: RunView, node: Node, not_done: bool, over: bool, note: str | None = None) -> None:
    """Any verdict but `Done`. `over` must have been known before `reconcile` looked."""
    view.log("node.reconciled", node, verdict="not_done" if not_done else "unknown", note=note)
    if not_done and over:
        failures = node.state["failures"] = node.state.get("failures", 0) + 1
        if failures < view.spec(node).attempts or node.stopping:
            run_again(view, node)
        else:
            del node.state["doubt"]
            cause = node.error["message"] if node.error else ""
            nodes.fail(view, node, "not_done", f"{node.name!r} took no effect in {failures} attempts. {cause}")
    elif not_done:
        _check_or_ask(view, node, "reconcile found no effect, but the old attempt may be paused and could still act.")
    else:
        _check_or_ask(view, node, note or "reconcile could not tell.")


def run_again(view: RunView, node: Node) -> None:
    del node.state["doubt"]
    shown.renew(view.run, node)
    if node.stopping:
        nodes.cancel(view, node)
    else:
        nodes.ready(view, node, "run")


def happened(view: RunView, node: Node, payload: str, **data: object) -> None:
    node.state.pop("doubt", None)
    shown.renew(view.run)
    nodes.succeed(view, node, payload, **data)


def late(view: RunView, node: Node, ticket: int, outcome: Outcome) -> None:
    """The attempt that was given up has reported after all."""
    state = node.state
    if state.get("doubted") != ticket or state.get("doubt", {}).get("over"):
        return
    rerun_not_started = node.status == "pending" and node.phase == "run"
    if isinstance(outcome, Succeeded):
        del state["doubted"]
        if node.status in LIVE and ("doubt" in state or rerun_not_started):
            happened(view, node, outcome.payload, late=True)
        else:
            view.save(node)
            view.log("node.late_result", node, outcome.payload)
    elif "doubt" not in state:
        return
    elif isinstance(outcome, Released):
        run_again(view, node)
    elif isinstance(outcome, Failed) and outcome.definite:
        del state["doubt"]
        nodes.fail(view, node, outcome.code, outcome.message, late=True)
    else:
        state["doubt"].update(over=True, checks=0)
        view.save(node)
        view.log("node.attempt_over", node)
        if "reconcile" in view.spec(node).reads:
            _check_or_ask(view, node, None)


def _check_or_ask(view: RunView, node: Node, finding: str | None) -> None:
    spec, state = view.spec(node), node.state["doubt"]
    state["finding"] = finding
    if "reconcile" in spec.reads and state["checks"] < CHECKS:
        delay = max(spec.backoff * 2 ** state["checks"], 0 if state["checks"] else MIN_FIRST_CHECK)
        state["checks"] += 1
        nodes.ready(view, node, "reconcile", delay)
    else:
        nodes.wait(view, node, "unknown", None)
        view.log("node.unknown", node, error=node.error, finding=finding)
