"""Queries about the fleet as a whole: which versions are served, and what waits for whom."""

from datetime import timedelta
from typing import TypedDict

from ledgerflow.models.documents import Spent
from ledgerflow.models.ledger import set_aside, trails
from ledgerflow.models.ledger.rows import Node, Run
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statements import NODE, RUN
from ledgerflow.models.postgres.core import (
    Query,
    compiled,
    epoch,
    id_text,
    json_value,
    param,
    pg,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.run_status import SERVED_VERSIONS
from ledgerflow.models.record import json_key
from ledgerflow.models.stores.processes import is_alive

FIRST_ID = "0" * 32
_HAS_LIVE_RUNS = "EXISTS (SELECT FROM ledgerflow.runs r WHERE r.version = g.version AND r.ended_at IS NULL)"

_UNSETTLED = json_key(NodeState, "unsettled")
# A row of `nodes` is an action that failed, but may have taken effect. The first two tests match `nodes_unsettled`.
FAILED_UNSETTLED = f"""nodes.status = 'failed' AND strpos(nodes.state::text, '"{_UNSETTLED}"') > 0
    AND nodes.state->'{_UNSETTLED}' IS NOT NULL"""


class Gauges(TypedDict):
    last_poll_age: float | None  # Seconds, or None if no beat has run.
    timer_lag: float  # Seconds by which the most overdue wait is late.
    nodes_set_aside: int
    schedules_set_aside: int
    deliveries_pending: int
    deliveries_failed: int
    refused_starts: int  # In the last day.


def id_at(time: float) -> str:
    """Sorts before the id of every run that was started after `time`."""
    return f"{max(0, int(time * 1000)):012x}".ljust(32, "0")


def orphaned_versions(db: Database) -> dict[str, list[str]]:
    """Versions with live runs and no live worker, each with the later versions that have one, latest first."""
    sql = f"""SELECT g.version, ARRAY(
            SELECT version FROM ledgerflow.graphs WHERE version = ANY ({SERVED_VERSIONS})
                AND workflow = g.workflow AND registered_at > g.registered_at ORDER BY registered_at DESC)
        FROM ledgerflow.graphs g WHERE g.version <> ALL ({SERVED_VERSIONS}) AND {_HAS_LIVE_RUNS}"""
    return dict(db.query(sql))


@compiled
def _select_versions(*, only_live: bool) -> Query:
    g = tables.graphs.alias("g").c
    every = sa.select(g.version).where(g.workflow == param("workflow"))
    return every.where(sa.text(_HAS_LIVE_RUNS)) if only_live else every.order_by(g.registered_at.desc())


def live_versions(db: Database, workflow: str) -> list[str]:
    return [version for (version,) in db.query(_select_versions(only_live=True), {"workflow": workflow})]


def versions(db: Database, workflow: str) -> list[str]:
    return [version for (version,) in db.query(_select_versions(only_live=False), {"workflow": workflow})]


@compiled
def _select_live_runs() -> Query:
    r = tables.runs.alias("r").c
    return (
        sa.select(sa.text(RUN))
        .where(r.version == param("version"), r.ended_at.is_(None), r.id > param("after", sa.Uuid))
        .order_by(r.version, r.id)
        .limit(param("most"))
    )


def live_runs(db: Database, version: str, after: str, most: int) -> list[Run]:
    params = {"version": version, "after": after, "most": most}
    return [Run(*fields) for (fields,) in db.query(_select_live_runs(), params)]


@compiled
def _select_rows() -> Query:
    n = trails.nodes().c
    return sa.select(sa.text(NODE)).where(n.run_id == sa.any_(param("runs", pg.ARRAY(sa.Uuid))))


def rows_of(db: Database, runs: list[Run]) -> dict[str, list[Node]]:
    rows: dict[str, list[Node]] = {run.id: [] for run in runs}
    for (fields,) in db.query(_select_rows(), {"runs": list(rows)}):
        node = Node(*fields)
        rows[node.run_id].append(node)
    return rows


@compiled
def _select_backlog() -> Query:
    n, g = tables.nodes.c, tables.graphs.c
    waited, example = epoch(sa.func.now() - sa.func.min(n.due_at)), sa.func.min(id_text(n.run_id))
    ready = (
        sa.select(n.route, sa.func.count().label("number"), waited.label("waited"), example.label("example"))
        .where(n.status == "pending", ~n.sent, n.due_at <= sa.func.now())
        .group_by(n.route)
        .subquery("ready")
    )
    version, queue = (sa.func.split_part(ready.c.route, ":", part) for part in (1, 2))
    served = ready.c.route.in_(sa.select(sa.func.jsonb_object_keys(tables.processes.c.routes)).where(is_alive()))
    return (
        sa.select(g.workflow, g.version, queue, served, ready.c.number, ready.c.waited, ready.c.example)
        .join_from(ready, tables.graphs, g.version == version)
        .order_by(g.workflow, g.version, queue)
    )


def backlog(db: Database) -> list[tuple[str, str, str, bool, int, float, str]]:
    """By workflow, version and queue: whether it is served, how many nodes are ready, the longest wait, and a run."""
    return db.query(_select_backlog())


@compiled
def _count_live_runs() -> Query:
    r = tables.runs.c
    served = r.version == sa.any_(sa.literal_column(SERVED_VERSIONS))
    group = (r.workflow, r.version, r.status)
    return (
        sa.select(*group, served, sa.func.count(), sa.func.min(id_text(r.id)))
        .where(r.ended_at.is_(None))
        .group_by(*group)
        .order_by(*group)
    )


def live_counts(db: Database) -> list[tuple[str, str, str, bool, int, str]]:
    """By workflow, version and status: whether the version is served, how many runs are live, and the first of them."""
    return db.query(_count_live_runs())


@compiled
def _count_nodes() -> Query:
    n = tables.nodes.c
    under_way = (n.status == "running") & n.due_at.is_not(None)
    statuses = sa.union_all(
        sa.select(n.status).where(n.status.in_(["waiting_human", "unknown"]) | under_way),
        sa.select(sa.literal("unknown")).select_from(tables.nodes).where(sa.text(FAILED_UNSETTLED)),
    ).subquery()
    return sa.select(statuses.c.status, sa.func.count()).group_by(statuses.c.status)


def node_counts(db: Database) -> dict[str, int]:
    """How many nodes wait for a person, are being run, or have an unknown outcome, even if they have since failed."""
    return dict(db.query(_count_nodes()))


@compiled
def _sum_spend() -> Query:
    r, n, after = tables.runs.c, tables.nodes.c, param("after", sa.Uuid)
    spent = json_value(n.state, NodeState, "spent")
    sums = (sa.func.sum(sa.cast(spent.op("->>")(measure), sa.Double)) for measure in Spent.__annotations__)
    return (
        sa.select(r.workflow, *sums)
        .join_from(tables.runs, tables.nodes, (n.run_id == r.id) & (n.base == "") & (n.run_id > after))
        .where(r.id > after, spent.is_not(None))
        .group_by(r.workflow)
    )


def recent_spend(db: Database, after_id: str) -> list[tuple[str, float, float, float]]:
    """By workflow: the model requests, tokens and cost of the runs that were started since this id."""
    return db.query(_sum_spend(), {"after": after_id})


@compiled
def _select_read_only() -> Query:
    return sa.select(sa.cast(sa.func.current_setting("transaction_read_only"), sa.Boolean))


def is_read_only(db: Database) -> bool:
    return bool(db.query(_select_read_only())[0][0])


@compiled
def _select_long_transactions() -> Query:
    activity = sa.table("pg_stat_activity", *map(sa.column, ("pid", "datname", "xact_start"))).c
    locks = sa.table("pg_locks", *map(sa.column, ("pid", "relation", "mode"))).c
    ours = [sa.cast(sa.literal(table.fullname), pg.REGCLASS) for table in (tables.runs, tables.nodes)]
    age = epoch(sa.func.now() - activity.xact_start).label("age")
    return (
        sa.select(activity.pid, age)
        .distinct()
        .where(activity.datname == sa.func.current_database(), age > param("seconds"), locks.pid == activity.pid)
        .where(locks.relation.in_(ours), locks.mode.in_(["RowShareLock", "RowExclusiveLock"]))
        .order_by(age.desc())
    )


def long_transactions(db: Database, seconds: float) -> list[tuple[int, float]]:
    """The server process and age of each older transaction that has changed or locked runs or nodes."""
    return db.query(_select_long_transactions(), {"seconds": seconds})


@compiled
def _select_gauges() -> Query:
    p, n, now, count = tables.processes.c, tables.nodes.c, sa.func.now(), sa.select(sa.func.count())
    lag = sa.func.greatest(0, epoch(now - sa.func.min(n.due_at)))
    selects = {
        "last_poll_age": sa.select(epoch(now - sa.func.max(p.seen_at))).where(p.role == "beat"),
        "timer_lag": sa.select(lag).where(n.status.in_(["waiting", "waiting_human"])),
        "nodes_set_aside": set_aside.count(),
        "schedules_set_aside": count.where(tables.schedules.c.error.is_not(None)),
        "deliveries_pending": count.where(tables.deliveries.c.due_at.is_not(None)),
        "deliveries_failed": count.where(tables.deliveries.c.due_at.is_(None)),
        "refused_starts": count.where(tables.refused_starts.c.at > now - timedelta(days=1)),
    }
    row = sa.select(*(select.scalar_subquery().label(name) for name, select in selects.items())).subquery("gauges")
    return sa.select(sa.func.to_json(row.table_valued()))


def gauges(db: Database) -> Gauges:
    found: Gauges = db.query(_select_gauges())[0][0]
    return found
