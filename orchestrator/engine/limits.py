"""Which limit a ready row counts against, whose turn it takes, and which rows wait for their workflow's place."""

from typing import Any

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.graphs.options import ConcurrencyLimit
from ledgerflow.models.ledger import backlog
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import payloads

MAX_PRIORITY = 1000
_BEHIND = 2 * MAX_PRIORITY + 1  # Added to a rank, it puts a row behind those of any priority.


def group(data: Any, path: str) -> str:
    """Equal for inputs with the same value at this path. A hash, since the value may be long or secret."""
    return payloads.short_digest(payloads.value_at(data, path))


def slot(view: RunView, node: Node, limit: ConcurrencyLimit) -> str:
    if not limit.key:
        return limit.name
    if node.traits.is_workflow and node.base != ROOT:
        return f"{limit.name}:{_own_group(view, node, limit.key)}"
    return f"{limit.name}:{view.run.state.limit_keys.get(limit.key, '')}"


def put_behind(view: RunView, node: Node, threads: int) -> None:
    """A ready row goes behind all others. Unless it has a limit, it shares `threads` with the rest of its kind."""
    node.rank = _BEHIND - view.run.priority
    if node.slot is None and node.phase == "run":
        node.slot, node.state.slot_size = f"@bulk:{view.spec(node).queue}", threads
        node.fair_queue = backlog.fair_queue_name("", node.slot, threads)


def note_tenant(view: RunView, workflow: Node) -> None:
    if path := view.spec(workflow).options.tenant:
        workflow.state.tenant = _own_group(view, workflow, path)
        view.run.state.has_tenants = True


def tenant(view: RunView, node: Node) -> str:
    """The outermost one counts, or a tenant could get more turns by calling sub-workflows."""
    if view.run.tenant or not view.run.state.has_tenants:
        return view.run.tenant
    tenants = [row.state.tenant for row in (node, *view.ancestors(node)) if row.state.tenant]
    return tenants[-1] if tenants else ""


def await_place(view: RunView, workflow: Node) -> None:
    """A workflow gave its place up when it failed. After a repair, its rows wait until it has one again."""
    state = view.run.state
    if workflow.base == ROOT:
        state.awaiting_root = []
    else:
        state.awaiting_workflows = {**state.awaiting_workflows, workflow.inner_scope: []}


def hold_back(view: RunView, node: Node) -> bool:
    """If a workflow around this ready row awaits its place, note the row for `stop_awaiting`, and return True."""
    state = view.run.state
    if state.awaiting_root is not None and node.base != ROOT:
        state.awaiting_root.append(node.path)
        return True
    for scope, paths in state.awaiting_workflows.items():
        if node.base.startswith(scope):
            paths.append(node.path)
            return True
    return False


def stop_awaiting(view: RunView, workflow: Node) -> list[str] | None:
    """The paths that were held back for a workflow, or None if it was not waiting for a place."""
    state = view.run.state
    if workflow.base == ROOT:
        paths, state.awaiting_root = state.awaiting_root, None
    elif (paths := state.awaiting_workflows.get(workflow.inner_scope)) is not None:
        state.awaiting_workflows = {
            key: one for key, one in state.awaiting_workflows.items() if key != workflow.inner_scope
        }
    return paths


def forget_awaiting(view: RunView) -> None:
    del view.run.state.awaiting_root, view.run.state.awaiting_workflows


def _own_group(view: RunView, workflow: Node, path: str) -> str:
    return group(payloads.loads(view.payload(workflow.data), reveal=True), path)
