"""Which limit a ready row counts against, whose turn it takes, and which rows wait for their workflow's place."""

from typing import Any

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.values import payloads


def group(data: Any, path: str) -> str:
    """Equal for inputs with the same value at this path. A hash, since the value may be long or secret."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return payloads.digest(data)[:16]


def slot(view: RunView, node: Node, limit: dict[str, Any]) -> str:
    name: str = limit["name"]
    if not (key := limit["key"]):
        return name
    own_input = node.kind == "workflow" and node.base != ROOT
    return f"{name}:{_own_group(view, node, key) if own_input else view.run.state['keys'].get(key, '')}"


def note_tenant(view: RunView, workflow: Node) -> None:
    if path := view.spec(workflow).options.get("tenant"):
        workflow.state["tenant"] = _own_group(view, workflow, path)
        view.run.state["has_tenants"] = True  # Spares the rows of all other runs the search in `tenant`.


def tenant(view: RunView, node: Node) -> str:
    """The outermost one counts, or a tenant could get more turns by calling sub-workflows."""
    if view.run.tenant or "has_tenants" not in view.run.state:
        return view.run.tenant
    tenants: list[str] = [row.state["tenant"] for row in (node, *view.ancestors(node)) if "tenant" in row.state]
    return tenants[-1] if tenants else ""


def start_queue(view: RunView, workflow: Node) -> None:
    """A workflow gave its place up when it failed. After a repair, its rows wait until it has one again."""
    if workflow.base == ROOT:
        view.run.state["readmit"] = []
    else:
        view.run.state.setdefault("readmit_in", {})[workflow.inner_scope] = []


def queue_for(view: RunView, node: Node) -> list[str] | None:
    """The paths that wait for a workflow around this row, if one has no place."""
    state = view.run.state
    if "readmit" in state and node.base != ROOT:
        return state.get("readmit")
    queues: dict[str, list[str]] | None = state.get("readmit_in")
    return next((paths for scope, paths in queues.items() if node.base.startswith(scope)), None) if queues else None


def end_queue(view: RunView, workflow: Node) -> list[str] | None:
    state = view.run.state
    queues, name = (state, "readmit") if workflow.base == ROOT else (state.get("readmit_in", {}), workflow.inner_scope)
    paths: list[str] | None = queues.pop(name, None)
    return paths


def _own_group(view: RunView, workflow: Node, path: str) -> str:
    return group(payloads.loads(view.payload(workflow.data), reveal=True), path)
