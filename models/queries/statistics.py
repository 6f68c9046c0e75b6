"""How a workflow is doing, from its latest runs. The rows read are bounded, so a full ledger costs no more time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ledgerflow.models.graphs.graph import ROOT, Graph, Spec
from ledgerflow.models.ledger.rows import ENDED_RUN
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import documents
from ledgerflow.models.queries.documents import Document

DEFAULT_RUNS, MAX_RUNS = 1000, 10_000
NODE_ROWS = 20_000  # Whole runs are read, newest first, until they add up to this.
MAX_NODE_ROWS = 2 * NODE_ROWS

_RUNS = """
    SELECT r.id::text, r.size, r.status, date_part('epoch', r.ended_at - r.created_at),
        (SELECT n.state->'spent' FROM ledgerflow.nodes n WHERE n.run_id = r.id AND n.base = '' AND n.round = 1)
    FROM ledgerflow.runs r WHERE r.workflow = ANY (%s) ORDER BY r.workflow DESC, r.id DESC LIMIT %s"""
_NODES = f"""
    SELECT spec, status, taken, count(*), array_agg(seconds) FILTER (WHERE status = 'succeeded' AND seconds >= 0)
    FROM (SELECT n.* FROM unnest(string_to_array(%s, ',')::uuid[]) run (id), LATERAL (
            SELECT spec, status,
                CASE WHEN kind IN ('route', 'first') THEN state->>'case'
                     WHEN kind = 'approval' THEN state->>'decision' END taken,
                CASE WHEN phase <> 'reuse' THEN date_part('epoch', ended_at - started_at) END seconds
            FROM ledgerflow.nodes WHERE run_id = run.id AND base <> '' LIMIT {MAX_NODE_ROWS}) n
          LIMIT {MAX_NODE_ROWS}) sample
    GROUP BY spec, status, taken"""


def of_workflow(db: Database, graph: Graph, most: int) -> Document:
    runs = db.query(_RUNS, ([graph.workflow], most))
    sampled, rows = [], 0
    for id, size, *_ in runs:
        if rows >= NODE_ROWS:
            break
        sampled.append(id)
        rows += size - 1
    statuses: dict[str, Counter[str]] = defaultdict(Counter)
    cases: dict[str, Counter[str]] = defaultdict(Counter)
    times: dict[str, list[float]] = defaultdict(list)
    for spec_id, status, taken, count, seconds in db.query(_NODES, (",".join(sampled),)):
        if status != "skipped":
            statuses[spec_id][status] += count
            times[spec_id] += seconds or ()
        if taken is not None:
            cases[spec_id][taken] += count
    for spec in graph.specs.values():
        if spec.kind == "guard" and spec.lists.get("fallback"):
            caught = statuses[spec.lists["fallback"][0]].total()
            cases[spec.id].update(do=max(0, statuses[spec.id].total() - caught), fallback=caught)
    specs = list(_in_order(graph, graph.root))
    return {
        "workflow": graph.workflow,
        "version": graph.version,
        "scope": _scope(len(runs), len(sampled), rows),
        "node_runs": len(sampled),
        **_totals(runs),
        "nodes": [_node(spec, statuses[spec.id], times[spec.id]) for spec in specs],
        "branches": [branch for spec in specs for branch in _branches(spec, cases[spec.id])],
    }


def _scope(runs: int, sampled: int, rows: int) -> str:
    if not runs:
        return "No runs yet."
    text = f"From the {_latest(runs)}"
    if sampled < runs or rows > MAX_NODE_ROWS:
        part = f"{MAX_NODE_ROWS:,} nodes of " if rows > MAX_NODE_ROWS else ""
        text += f"; nodes and branches from {part}the {_latest(sampled)}"
    return f"{text}."


def _latest(count: int) -> str:
    return "most recent run" if count == 1 else f"{count:,} most recent runs"


def _totals(runs: Sequence[Any]) -> Document:
    statuses = Counter(status for _, _, status, _, _ in runs)
    spending = [documents.spent(spent) for *_, spent in runs]
    spent = {name: sum(one[name] for one in spending) for name in documents.spent(None)}
    return {
        "runs": len(runs),
        "statuses": dict(statuses),
        "completion_rate": _share(statuses["completed"], sum(statuses[status] for status in ENDED_RUN)),
        **_percentiles([seconds for _, _, status, seconds, _ in runs if status == "completed" and seconds is not None]),
        "spent": spent,
        "cost_per_run": _share(spent["cost"], len(runs)),
    }


def _in_order(graph: Graph, spec: Spec) -> Iterator[Spec]:
    if spec.id != ROOT:
        yield spec
    for id in (*(id for ids in spec.lists.values() for id in ids), *spec.attached.values()):
        yield from _in_order(graph, graph.specs[id])


def _node(spec: Spec, statuses: Counter[str], times: list[float]) -> Document:
    succeeded, failed = statuses["succeeded"], statuses["failed"]
    return {
        **_named(spec),
        "count": statuses.total(),
        "succeeded": succeeded,
        "failed": failed,
        "success_rate": _share(succeeded, succeeded + failed),
        **_percentiles(times),
    }


def _branches(spec: Spec, hits: Counter[str]) -> Iterator[Document]:
    if spec.kind == "approval":
        labels = ["approved", "rejected", *["timed_out"] * (spec.options.get("timeout") is not None)]
    else:
        labels = list(spec.lists if spec.kind in ("route", "first") else hits)
    for case in labels:
        rate = _share(hits[case], hits.total())
        yield {**_named(spec), "case": case, "hits": hits[case], "rate": rate, "never_taken": not hits[case]}


def _named(spec: Spec) -> Document:
    return {"spec": spec.id, "name": spec.name, "kind": spec.kind}


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _percentiles(seconds: list[float]) -> Document:
    """By nearest rank, so each is a time that was really measured."""
    ordered = sorted(seconds)
    return {f"p{p}": ordered[(len(ordered) * p - 1) // 100] if ordered else None for p in (50, 95)}
