"""How a workflow is doing, from its latest runs. It reads a bounded number of rows, however large the ledger is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ledgerflow.models.documents import BranchStats, NodeStats, Spent, Stats, model_calls
from ledgerflow.models.graphs.graph import ROOT, Graph, Spec
from ledgerflow.models.graphs.kinds import Traits, kinds_where
from ledgerflow.models.ledger.state import Amounts, NodeState
from ledgerflow.models.ledger.statuses import ENDED_RUN, RunStatus
from ledgerflow.models.postgres.core import (
    Query,
    compiled,
    epoch,
    id_text,
    json_text,
    json_value,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database

DEFAULT_RUNS, MAX_RUNS = 1000, 10_000
NODE_ROWS = 20_000  # Whole runs are read, newest first, until they add up to this.
MAX_NODE_ROWS = 2 * NODE_ROWS


class _Run(NamedTuple):
    id: str
    size: int
    status: RunStatus
    seconds: float | None
    spent: Amounts | None


@compiled
def _select_latest_runs() -> Query:
    r, n = tables.runs.c, tables.nodes.c
    spent = sa.select(json_value(n.state, NodeState, "spent")).where(n.run_id == r.id, n.base == "", n.round == 1)
    return (
        sa.select(id_text(r.id), r.size, r.status, epoch(r.ended_at - r.created_at), spent.scalar_subquery())
        .where(r.workflow == sa.any_(param("workflow")))  # With this order, it makes Postgres walk `runs_by_workflow`.
        .order_by(r.workflow.desc(), r.id.desc())
        .limit(param("most"))
    )


@compiled
def _count_nodes() -> Query:
    """By spec, status and the branch taken: how many rows there are, and the durations of those that succeeded."""
    n = tables.nodes.c
    ids = sa.cast(sa.func.string_to_array(param("runs"), ","), pg.ARRAY(sa.Uuid))
    run = sa.func.unnest(ids).table_valued("id").render_derived("run")
    taken = sa.case(
        (n.kind.in_(kinds_where(lambda traits: traits.takes_case)), json_text(n.state, NodeState, "case")),
        (n.kind.in_(kinds_where(_takes_decision)), json_text(n.state, NodeState, "decision")),
    )
    seconds = sa.case((n.phase != "reuse", epoch(n.ended_at - n.started_at)))
    # The inner limit keeps this a lookup for each run. As a plain join, Postgres might scan all nodes.
    of_run = (
        sa.select(n.spec, n.status, taken.label("taken"), seconds.label("seconds"))
        .where(n.run_id == run.c.id, n.base != "")
        .limit(MAX_NODE_ROWS)
        .lateral("of_run")
    )
    sample = sa.select(of_run).join_from(run, of_run, sa.true()).limit(MAX_NODE_ROWS).subquery("sample").c
    durations = sa.func.array_agg(sample.seconds).filter(sample.status == "succeeded", sample.seconds >= 0)
    group = (sample.spec, sample.status, sample.taken)
    return sa.select(*group, sa.func.count(), durations).group_by(*group)


def _takes_decision(traits: Traits) -> bool:
    return traits.needs_person and not traits.takes_answer


def of_workflow(db: Database, graph: Graph, most: int) -> Stats:
    runs = [_Run(*row) for row in db.query(_select_latest_runs(), {"workflow": [graph.workflow], "most": most})]
    sampled, rows = [], 0
    for run in runs:
        if rows >= NODE_ROWS:
            break
        sampled.append(run.id)
        rows += run.size - 1
    statuses: dict[str, Counter[str]] = defaultdict(Counter)
    cases: dict[str, Counter[str]] = defaultdict(Counter)
    times: dict[str, list[float]] = defaultdict(list)
    for spec_id, status, taken, count, seconds in db.query(_count_nodes(), {"runs": ",".join(sampled)}):
        if status != "skipped":
            statuses[spec_id][status] += count
            times[spec_id] += seconds or ()
        if taken is not None:
            cases[spec_id][taken] += count
    for spec in graph.specs.values():
        if spec.traits.catches_failures and spec.lists.get("fallback"):
            caught = statuses[spec.lists["fallback"][0]].total()
            cases[spec.id].update(do=max(0, statuses[spec.id].total() - caught), fallback=caught)
    specs = list(_in_order(graph, graph.root))
    by_status, spent = Counter(run.status for run in runs), _total_spent(runs)
    durations = sorted(run.seconds for run in runs if run.status == "completed" and run.seconds is not None)
    return {
        "workflow": graph.workflow,
        "version": graph.version,
        "scope": _scope(len(runs), len(sampled), rows),
        "node_runs": len(sampled),
        "runs": len(runs),
        "statuses": dict(by_status),
        "completion_rate": _share(by_status["completed"], sum(by_status[status] for status in ENDED_RUN)),
        "p50": _percentile(durations, 50),
        "p95": _percentile(durations, 95),
        "spent": spent,
        "cost_per_run": _share(spent["cost"], len(runs)),
        "nodes": [_node(spec, statuses[spec.id], sorted(times[spec.id])) for spec in specs],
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


def _total_spent(runs: Sequence[_Run]) -> Spent:
    return model_calls.spent(
        {measure: sum(run.spent.get(measure, 0) for run in runs if run.spent) for measure in Spent.__annotations__}
    )


def _in_order(graph: Graph, spec: Spec) -> Iterator[Spec]:
    if spec.id != ROOT:
        yield spec
    for id in (*(id for ids in spec.lists.values() for id in ids), *spec.attached.values()):
        yield from _in_order(graph, graph.specs[id])


def _node(spec: Spec, statuses: Counter[str], durations: list[float]) -> NodeStats:
    succeeded, failed = statuses["succeeded"], statuses["failed"]
    return {
        "spec": spec.id,
        "name": spec.name,
        "kind": spec.kind,
        "count": statuses.total(),
        "succeeded": succeeded,
        "failed": failed,
        "success_rate": _share(succeeded, succeeded + failed),
        "p50": _percentile(durations, 50),
        "p95": _percentile(durations, 95),
    }


def _branches(spec: Spec, hits: Counter[str]) -> Iterator[BranchStats]:
    if _takes_decision(spec.traits):
        labels = ["approved", "rejected", *["timed_out"] * (spec.options.timeout is not None)]
    else:
        labels = list(spec.lists if spec.traits.takes_case else hits)
    for case in labels:
        yield {
            "spec": spec.id,
            "name": spec.name,
            "kind": spec.kind,
            "case": case,
            "hits": hits[case],
            "rate": _share(hits[case], hits.total()),
            "never_taken": not hits[case],
        }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _percentile(ordered: list[float], percent: int) -> float | None:
    """By nearest rank, so it is a time that was really measured."""
    return ordered[(len(ordered) * percent - 1) // 100] if ordered else None
