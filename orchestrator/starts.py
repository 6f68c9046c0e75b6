"""Starts runs. The same workflow and key always give the same run."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ledgerflow.models import payloads, schemas
from ledgerflow.models.database import Connection
from ledgerflow.models.errors import InvalidInput, KeyConflict
from ledgerflow.models.graph import ROOT, Graph
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.rows import Node, Run, new_run_id
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import nodes, planner

MAX_PRIORITY = 1000
BATCH_RUNS, BATCH_BYTES = 500, 32 * 2**20
_TRACE_ID = re.compile(r"[\x21-\x7e]{1,128}")


@dataclass(frozen=True)
class Start:
    input: Any
    key: str | None = None
    trace_id: str | None = None
    priority: int = 0
    tenant: str | None = None
    by: str | None = None
    fork: dict[str, object] | None = None


def start(ledger: Ledger, workflow: str, starts: Sequence[Start], conn: Connection | None = None) -> list[str]:
    """The runs' ids, in order. Every input is checked before any run starts."""
    graph = ledger.registry.current(workflow)
    what = "The input" if len(starts) == 1 else "Input {}"
    views = [plan(graph, one, ledger.db.now(), f"{what.format(i)} for {workflow!r}") for i, one in enumerate(starts, 1)]
    known = ledger.runs_by_key(workflow, [view.run.key for view in views], conn) if len(views) > 1 else {}
    for view in views:
        if view.run.key is not None:
            _same_run(view.run, *known.setdefault(view.run.key, (view.run.id, view.run.input_digest)))
    ids = []
    for batch in _batches(views):
        created = ledger.create(batch, conn)
        taken = ledger.runs_by_key(workflow, [view.run.key for view in batch if view.run.id not in created], conn)
        for run in (view.run for view in batch):
            ids.append(run.id if run.id in created else _same_run(run, *taken[run.key or ""]))
    return ids


def plan(graph: Graph, start: Start, now: float, what: str) -> RunView:
    text = schemas.checked(start.input, graph.input, what)
    tenant_field = graph.root.options.get("tenant")
    data = payloads.loads(text) if start.key is not None or tenant_field or graph.limit_keys else None
    if type(start.priority) is not int or abs(start.priority) > MAX_PRIORITY:
        raise InvalidInput(f"The priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
    if start.trace_id is not None and not (isinstance(start.trace_id, str) and _TRACE_ID.fullmatch(start.trace_id)):
        raise InvalidInput("The trace id must be 1 to 128 printable ASCII characters, with no spaces.")
    tenant = _group(data, tenant_field) if tenant_field else ""
    run = Run(
        id=new_run_id(now),
        workflow=graph.workflow,
        version=graph.version,
        key=None if start.key is None else payloads.label(start.key, "The key"),
        input_digest=None if start.key is None else payloads.digest(data),
        trace_id=start.trace_id or os.urandom(16).hex(),
        priority=start.priority,
        tenant=tenant if start.tenant is None else payloads.label(start.tenant, "The tenant"),
        created_at=now,
        updated_at=now,
    )
    if graph.limit_keys:
        run.state["keys"] = {path: _group(data, path) for path in graph.limit_keys}
    if start.fork:
        run.state["fork"] = start.fork
    view = RunView(run, graph, [])
    view.now = now
    root = view.add(Node(run.id, ROOT, 1, ROOT, "workflow", None))
    root.data = view.log("run.created", payload=text, by=start.by)
    nodes.begin(view, root)
    planner.proceed(view)
    return view


def _group(data: Any, path: str) -> str:
    """Equal for runs with the same value at this path. A hash, since the value may be long or secret."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return payloads.digest(data)[:16]


def _same_run(run: Run, existing_id: str, existing_digest: str | None) -> str:
    if existing_digest != run.input_digest:
        raise KeyConflict(
            f"The key {run.key!r} was already used for {run.workflow!r} with a different input. "
            "Send the same input to get that run, or choose a new key."
        )
    return existing_id


def _batches(views: list[RunView]) -> list[list[RunView]]:
    batches: list[list[RunView]] = []
    size = BATCH_BYTES
    for view in views:
        if size >= BATCH_BYTES or len(batches[-1]) == BATCH_RUNS:
            batches.append([])
            size = 0
        batches[-1].append(view)
        size += len(view.payload(1))
    return batches
