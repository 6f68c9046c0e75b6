"""Actions whose outcome is in doubt. The run goes on from one only on proof, or on a person's word."""

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, unsettled
from ledgerflow.orchestrator.engine.nodes import Error

CHECKS = 5
MIN_FIRST_CHECK = 1.0  # A request may still be on its way when the call that sent it has given up.


def doubt(view: RunView, node: Node, error: Error, *, over: bool) -> None:
    """A non-idempotent attempt is unclear. `over` says that it has returned, and so can no longer act."""
    node.state["doubted"] = node.ticket
    _open(view, node, error)
    investigate(view, node, node.worker, over=over)


def give_up(view: RunView, node: Node, error: Error | None = None) -> None:
    """The row gets no more attempts. It fails with `error`, or is cancelled, unless it may have taken effect."""
    record = unsettled.of(node)
    if record is None and error is None:
        nodes.cancel(view, node)
    elif record is None:
        assert error is not None
        nodes.fail_with(view, node, error)
    elif record["result"] is not None:
        happened(view, node, view.payload(record["result"]), late=True)
    else:
        _open(view, node, error or record["error"])
        investigate_all(view, node, record)


def settle_for(view: RunView, block: Node, failed: list[Node]) -> None:
    """Have `block` wait until these rows, which failed unsettled, are settled. Their own lanes stay ended."""
    block.state["awaits"] = len(failed)
    view.save(block)
    for node in failed:
        node.state["awaited_by"] = block.path
        if block.kind != "rollback":
            node.state["stopping"] = True
        give_up(view, node, node.error)


def investigate(view: RunView, node: Node, worker: str | None, *, over: bool) -> None:
    """Begin the checks, or begin them again. If `worker` has exited, that too means that the attempts are over."""
    node.state["doubt"] = {"worker": worker, "over": over, "checks": 0}
    _check_or_ask(view, node, None)


def investigate_all(view: RunView, node: Node, record: unsettled.Unsettled) -> None:
    workers = {attempt["worker"] for attempt in record["abandoned"].values()}
    investigate(view, node, next(iter(workers)) if len(workers) == 1 else None, over=not workers)


def reconciled(view: RunView, node: Node, not_done: bool, over: bool, note: str | None = None) -> None:
    """Any verdict but `Done`. `over` must have been known before `reconcile` looked."""
    view.log("node.reconciled", node, verdict="not_done" if not_done else "unknown", note=note)
    if not_done and over and unsettled.of(node):
        did_not_happen(view, node)
    elif not_done and over:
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


def deny(view: RunView, node: Node) -> None:
    """A person says that it did not happen. Refused while an attempt is known to be running."""
    state, record = node.state, unsettled.of(node)
    if record and record["result"] is not None:
        raise InvalidState(f"{node.path!r} did happen: an attempt returned late. Retry it, or resolve it as happened.")
    if record:
        tickets = [int(ticket) for ticket in record["abandoned"]]
        workers = [attempt["worker"] for attempt in record["abandoned"].values() if attempt["timed_out"]]
    else:
        tickets = [] if state["doubt"]["over"] else [state["doubted"]]
        workers = [state["doubt"]["worker"]] if tickets and node.error and node.error["code"] == "timeout" else []
    if busy := next((worker for worker in workers if view.is_alive(worker)), None):
        raise InvalidState(
            f"An attempt at {node.path!r} timed out but is still running on worker {busy}, so it may yet happen. "
            "Wait for it to end, or restart that worker."
        )
    if tickets:
        state["denied"] = [*state.get("denied", ()), *tickets]
    (did_not_happen if record else run_again)(view, node)


def did_not_happen(view: RunView, node: Node) -> None:
    """No attempt of an idempotent action took effect, so the failure or cancel that was held back stands."""
    del node.state["unsettled"]
    shown.renew(view.run, node)
    view.save(node)
    if node.state.pop("doubt", None):
        give_up(view, node, None if node.stopping else node.error)


def run_again(view: RunView, node: Node) -> None:
    del node.state["doubt"]
    shown.renew(view.run, node)
    if node.stopping:
        nodes.cancel(view, node)
    else:
        nodes.ready(view, node, "run")


def happened(view: RunView, node: Node, payload: str, **data: object) -> None:
    node.state.pop("doubt", None)
    node.state.pop("unsettled", None)
    if "late" not in data:
        node.state["found"] = True  # Nobody knows which attempt it was.
    shown.renew(view.run)
    nodes.succeed(view, node, payload, **data)


def _open(view: RunView, node: Node, error: Error) -> None:
    node.error = error
    shown.renew(view.run, node)
    view.log("node.in_doubt", node, error=error)


def _check_or_ask(view: RunView, node: Node, finding: str | None) -> None:
    spec, state, record = view.spec(node), node.state["doubt"], unsettled.of(node)
    if finding is None and record and record["error"] != node.error:
        finding = f"An earlier attempt may have taken effect: {record['error']['message']}"
    state["finding"] = finding
    if "reconcile" in spec.reads and state["checks"] < CHECKS:
        delay = max(spec.backoff * 2 ** state["checks"], 0 if state["checks"] else MIN_FIRST_CHECK)
        state["checks"] += 1
        nodes.ready(view, node, "reconcile", delay)
    elif record and unsettled.may_fail(view, node):
        del node.state["doubt"]
        unsettled.fail(view, node, node.error or record["error"])
    else:
        nodes.wait(view, node, "unknown", None)
        view.log("node.unknown", node, error=node.error, finding=finding)
