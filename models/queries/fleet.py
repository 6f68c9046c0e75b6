"""Queries about the fleet as a whole: which versions are served, and what waits for whom."""

from typing import Any

from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.rows import Node, Run
from ledgerflow.models.ledger.statements import NODE, RUN
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.stores.processes import ALIVE

FIRST_ID = "0" * 32
_ROUTES = f"ARRAY(SELECT jsonb_object_keys(routes) FROM ledgerflow.processes WHERE {ALIVE})"
_SERVED = f"ARRAY(SELECT split_part(unnest({_ROUTES}), ':', 1))"
_HAS_LIVE_RUNS = "EXISTS (SELECT FROM ledgerflow.runs r WHERE r.version = g.version AND r.ended_at IS NULL)"


def orphaned_versions(db: Database) -> dict[str, list[str]]:
    """Versions with live runs and no live worker, each with the later versions that have one, latest first."""
    return dict(
        db.query(
            f"""SELECT g.version, ARRAY(
                    SELECT version FROM ledgerflow.graphs WHERE version = ANY ({_SERVED})
                        AND workflow = g.workflow AND registered_at > g.registered_at ORDER BY registered_at DESC)
                FROM ledgerflow.graphs g WHERE g.version <> ALL ({_SERVED}) AND {_HAS_LIVE_RUNS}"""
        )
    )


def live_versions(db: Database, workflow: str) -> list[str]:
    sql = f"SELECT version FROM ledgerflow.graphs g WHERE workflow = %s AND {_HAS_LIVE_RUNS}"
    return [version for (version,) in db.query(sql, (workflow,))]


def versions(db: Database, workflow: str) -> list[str]:
    sql = "SELECT version FROM ledgerflow.graphs WHERE workflow = %s ORDER BY registered_at DESC"
    return [version for (version,) in db.query(sql, (workflow,))]


def live_runs(db: Database, version: str, after: str, most: int) -> list[Run]:
    sql = f"""SELECT {RUN} FROM ledgerflow.runs r WHERE r.version = %s AND r.ended_at IS NULL AND r.id > %s::uuid
        ORDER BY r.version, r.id LIMIT %s"""
    return [Run(*fields) for (fields,) in db.query(sql, (version, after, most))]


def rows_of(db: Database, runs: list[Run]) -> dict[str, list[Node]]:
    rows: dict[str, list[Node]] = {run.id: [] for run in runs}
    for (fields,) in db.query(
        f"SELECT {NODE} FROM ledgerflow.nodes n WHERE n.run_id = ANY (%s::uuid[])", (list(rows),)
    ):
        node = Node(*fields)
        rows[node.run_id].append(node)
    return rows


def backlog(db: Database) -> list[tuple[str, str, str, bool, int, float, str]]:
    """By workflow, version and queue: whether it is served, how many nodes are ready, the longest wait, and a run."""
    return db.query(
        f"""SELECT g.workflow, g.version, split_part(route, ':', 2), route = ANY ({_ROUTES}), ready, waited, run_id
            FROM (SELECT route, count(*) AS ready, date_part('epoch', now() - min(due_at)) AS waited,
                      min(run_id::text) AS run_id
                  FROM ledgerflow.nodes WHERE status = 'pending' AND NOT sent AND due_at <= now() GROUP BY route) n
            JOIN ledgerflow.graphs g ON g.version = split_part(route, ':', 1) ORDER BY 1, 2, 3"""
    )


def live_counts(db: Database) -> list[tuple[str, str, str, bool, int, str]]:
    """By workflow, version and status: whether the version is served, how many runs are live, and the first of them."""
    return db.query(
        f"""SELECT workflow, version, status, version = ANY ({_SERVED}), count(*), min(id::text)
            FROM ledgerflow.runs WHERE ended_at IS NULL GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""
    )


def node_counts(db: Database) -> dict[str, int]:
    """How many nodes wait for a person, have an unknown outcome, or are being run."""
    return dict(
        db.query(
            """SELECT status, count(*) FROM ledgerflow.nodes
               WHERE status IN ('waiting_human', 'unknown') OR (status = 'running' AND due_at IS NOT NULL) GROUP BY 1"""
        )
    )


def recent_spend(db: Database, after_id: str) -> list[tuple[str, float, float, float]]:
    """By workflow: the model requests, tokens and cost of the runs that were started since this id."""
    sums = ", ".join(f"sum((n.state->'spent'->>'{name}')::float8)" for name in ("requests", "tokens", "cost"))
    return db.query(
        f"""SELECT r.workflow, {sums} FROM ledgerflow.runs r
            JOIN ledgerflow.nodes n ON n.run_id = r.id AND n.base = '' AND n.run_id > %(id)s::uuid
            WHERE r.id > %(id)s::uuid AND n.state->'spent' IS NOT NULL GROUP BY 1""",
        {"id": after_id},
    )


def id_at(time: float) -> str:
    """Sorts before the id of every run that was started after `time`."""
    return f"{max(0, int(time * 1000)):012x}".ljust(32, "0")


def is_read_only(db: Database) -> bool:
    return bool(db.query("SELECT current_setting('transaction_read_only')::bool")[0][0])


def long_transactions(db: Database, seconds: float) -> list[tuple[int, float]]:
    """The server process and age of each older transaction that has changed or locked runs or nodes."""
    return db.query(
        """SELECT DISTINCT a.pid, date_part('epoch', now() - a.xact_start)
           FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid
           WHERE a.datname = current_database() AND a.xact_start < now() - make_interval(secs => %s)
               AND l.relation IN ('ledgerflow.runs'::regclass, 'ledgerflow.nodes'::regclass)
               AND l.mode IN ('RowShareLock', 'RowExclusiveLock') ORDER BY 2 DESC""",
        (seconds,),
    )


def gauges(db: Database) -> dict[str, Any]:
    """Times are seconds, and None where there is nothing to measure."""
    queries = {
        "last_poll_age": """SELECT date_part('epoch', now() - max(seen_at)) FROM ledgerflow.processes
            WHERE role = 'beat'""",
        "timer_lag": """SELECT greatest(0, date_part('epoch', now() - min(due_at))) FROM ledgerflow.nodes
            WHERE status IN ('waiting', 'waiting_human')""",
        "nodes_set_aside": set_aside.COUNT,
        "schedules_set_aside": "SELECT count(*) FROM ledgerflow.schedules WHERE error IS NOT NULL",
        "deliveries_pending": "SELECT count(*) FROM ledgerflow.deliveries WHERE due_at IS NOT NULL",
        "deliveries_failed": "SELECT count(*) FROM ledgerflow.deliveries WHERE due_at IS NULL",
        "refused_starts": "SELECT count(*) FROM ledgerflow.refused_starts WHERE at > now() - interval '1 day'",
    }
    return dict(zip(queries, db.query("SELECT " + ", ".join(f"({sql})" for sql in queries.values()))[0], strict=True))
