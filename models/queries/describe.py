"""Turns a run's rows into documents. Secret fields are masked in them."""

from typing import Any, cast

from ledgerflow.common import traces
from ledgerflow.models import documents
from ledgerflow.models.documents.base import optional_time, time
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import OPEN, Event, Node, Run
from ledgerflow.models.values import payloads
from ledgerflow.models.values.redaction import redact

# The parts of a row's state that users see.
_DETAILS = ("case", "decision", "round", "count", "failed", "votes", "approvers", "polls", "cancel", "by", "spent")


def summary(run: Run) -> documents.Summary:
    return {
        "id": run.id,
        "workflow": run.workflow,
        "version": run.version,
        "key": run.key,
        "status": cast("Any", run.status),
        "reason": run.reason,
        "error": cast("Any", run.error),
        "trace_id": traces.trace_id(run.trace_id),
        "priority": run.priority,
        "created_at": time(run.created_at),
        "updated_at": time(run.updated_at),
        "ended_at": optional_time(run.ended_at),
        "rollback": run.state.get("rollback"),
        "forked_from": run.state.get("fork", {}).get("run"),
        "finished_by": run.state.get("finished_by"),
    }


def spent(amounts: dict[str, float] | None) -> documents.Spent:
    used = amounts or {}
    return {"requests": int(used.get("requests", 0)), "tokens": int(used.get("tokens", 0)), "cost": used.get("cost", 0)}


def overview(run: Run, graph: Graph, output: str | None, amounts: dict[str, float] | None) -> documents.Overview:
    return {
        **summary(run),
        "output": redact(payloads.loads(output), graph.root.output),
        "spent": spent(amounts),
        "node_count": run.size - 1,
        "last_event": run.seq,
        "shown": shown.of_run(run),
    }


def state(
    run: Run, graph: Graph, output: str | None, amounts: dict[str, float] | None, page: list[Node], offset: int
) -> documents.State:
    whole, seen = overview(run, graph, output, amounts), offset + len(page)
    return {
        **whole,
        "nodes": [node(row, run.status) for row in page],
        "next_offset": seen if page and seen < whole["node_count"] else None,
    }


def node(row: Node, run_status: str = "running") -> documents.Node:
    status, facts = row.status, row.state
    if "doubt" in facts:
        status = "unknown"
    elif (row.phase == "poll" and status in ("pending", "running")) or (
        row.phase == OPEN and status == "running" and run_status in ("waiting", "waiting_human")
    ):
        status = "waiting"
    details = {name: facts[name] for name in _DETAILS if name in facts}
    if "count" in facts:
        details["done"] = facts["next"] - facts["open"]
    if "doubt" in facts:
        details.update(reconciling=row.status != "unknown", finding=facts["doubt"].get("finding"))
        if row.stopping:
            details["stopping"] = True
    if "unsettled" in facts:
        details["unsettled"] = True
    if "late" in facts:
        details["late_results"] = len(facts["late"])
    if "rollback" in facts:
        details["rollback"] = facts["rollback"]
    if "reuse" in facts:
        details["reused"] = True
    return {
        "path": row.path,
        "name": row.name,
        "kind": row.kind,
        "spec": row.spec,
        "parent": row.parent or None,
        "status": cast("Any", status),
        "attempts": row.attempt,
        "error": cast("Any", row.error),
        "started_at": optional_time(row.started_at),
        "ended_at": optional_time(row.ended_at),
        "due_at": optional_time(
            facts.get("deadline") if status == "waiting_human" else None if row.sent else row.due_at
        ),
        "details": cast("Any", details),
        "shown": shown.of_node(row),
    }


def event(row: Event) -> documents.Event:
    return {
        "seq": row.seq,
        "at": time(row.at),
        "type": row.type,
        "path": row.path,
        "attempt": row.attempt,
        "data": row.data or {},
    }


def approval(row: Node, workflow: str, graph: Graph, subject: str | None) -> documents.Approval:
    spec = graph.specs[row.spec]
    return {
        "id": f"{row.run_id}.{row.data}",
        "run_id": row.run_id,
        "workflow": workflow,
        "kind": cast("Any", row.kind),
        "node": row.name,
        "path": row.path,
        "description": spec.doc,
        "subject": redact(payloads.loads(subject), spec.options["subject"]),
        "schema": spec.output if row.kind == "ask" else spec.options["subject"],
        "editable": spec.options.get("editable", True),
        "approvers": row.state["approvers"],
        "required": spec.options["required"],
        "approved_by": row.state["votes"],
        "opened_at": optional_time(row.started_at),
        "deadline": optional_time(row.state["deadline"]),
    }
