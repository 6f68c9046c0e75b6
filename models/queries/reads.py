"""Queries that change nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ledgerflow.common.errors import NotFound
from ledgerflow.models.ledger import set_aside, statements
from ledgerflow.models.ledger.rows import LIVE, RUN_STATUSES, Event, Node, Run, split_path
from ledgerflow.models.ledger.statements import NODE, RUN
from ledgerflow.models.postgres.database import Connection, Database
from ledgerflow.models.stores.processes import ALIVE

_SERVED = f"ARRAY(SELECT split_part(jsonb_object_keys(routes), ':', 1) FROM ledgerflow.processes WHERE {ALIVE})"
_UNSERVED = f"(r.status IN ('pending', 'running') AND r.version <> ALL ({_SERVED}))"
# With no worker at all, a run is only early. With other workers alive, it waits for one that has its graph.
_STRANDED = f"({_UNSERVED} AND cardinality({_SERVED}) > 0)"
_SHOWN = f"""{RUN}, CASE WHEN {_UNSERVED} THEN cardinality({_SERVED}) END,
    CASE WHEN r.ended_at IS NULL THEN {set_aside.RUN_ERROR} END"""
_EVENT = "run_id::text, seq, date_part('epoch', at), type, path, attempt, data"


def _shown(fields: list[Any], other_workers: int | None, aside: dict[str, Any] | None) -> Run:
    run = Run(*fields)
    if other_workers is not None:
        run.status, run.reason = "waiting" if other_workers else run.status, "no_compatible_worker"
    if aside is not None:
        run.reason, run.error = set_aside.CODE, aside
    return run


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id[:60]!r}. `ledgerflow runs` lists them.")


def run(db: Database, run_id: str) -> Run:
    for row in db.query(f"SELECT {_SHOWN} FROM ledgerflow.runs r WHERE r.id = %s", (run_id,)):
        return _shown(*row)
    raise no_such_run(run_id)


def keep(conn: Connection, run_id: str) -> None:
    """Stop the run from being pruned or erased until this transaction ends."""
    if not conn.execute("SELECT FROM ledgerflow.runs WHERE id = %s FOR KEY SHARE", (run_id,)).rowcount:
        raise no_such_run(run_id)


def overview(db: Database, run_id: str) -> tuple[Run, str | None, dict[str, float] | None]:
    """A run, its output and what it has spent on models."""
    sql = f"""SELECT {_SHOWN}, (SELECT payload FROM ledgerflow.events WHERE run_id = r.id AND seq = r.output),
            (SELECT state->'spent' FROM ledgerflow.nodes WHERE run_id = r.id AND base = '' AND round = 1)
        FROM ledgerflow.runs r WHERE r.id = %s"""
    for fields, other_workers, aside, output, spent in db.query(sql, (run_id,)):
        return _shown(fields, other_workers, aside), output, spent
    raise no_such_run(run_id)


def progress(db: Database, run_ids: Sequence[str]) -> dict[str, tuple[str, int]]:
    sql = "SELECT id::text, status, seq FROM ledgerflow.runs WHERE id = ANY (string_to_array(%s, ',')::uuid[])"
    return {id: (status, seq) for id, status, seq in db.query(sql, (",".join(run_ids),))}


def outcome(db: Database, run_id: str) -> tuple[str, str | None, dict[str, Any] | None, str | None]:
    """A run's status, reason, error and output."""
    rows: list[tuple[str, str | None, dict[str, Any] | None, str | None]] = db.query(
        "SELECT status, reason, error, (SELECT payload FROM ledgerflow.events WHERE run_id = r.id AND seq = r.output)"
        " FROM ledgerflow.runs r WHERE id = %s",
        (run_id,),
    )
    if not rows:
        raise no_such_run(run_id)
    return rows[0]


def runs(
    db: Database,
    limit: int,
    *,
    workflow: str | None = None,
    status: str | None = None,
    key: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    before: str | None = None,
) -> list[Run]:
    """The newest runs that match."""
    filters = {
        "workflow": (None if workflow is None else [workflow], "r.workflow = ANY (%(workflow)s)"),
        "key": (key, "r.key = %(key)s"),
        "since": (since and _first_id(since), "r.id >= %(since)s::uuid"),
        "until": (until and _first_id(until), "r.id < %(until)s::uuid"),
        "before": (before, "r.id < %(before)s::uuid"),
    }
    where = [sql for value, sql in filters.values() if value is not None]
    params = {name: value for name, (value, _) in filters.items()}
    # Ordering by the filtered column makes Postgres walk that column's index. Left to guess, it walks all runs from
    # the newest down, and takes seconds when those that match are old. `= ANY` keeps the column from being dropped.
    if key is not None or (workflow is None and status is None):
        order = "r.id DESC"
    else:
        by_workflow = workflow is not None and status in (None, "completed")  # Any other status is the rarer.
        order = f"r.{'workflow' if by_workflow else 'status'} DESC, r.id DESC"
    parts = [
        f"(SELECT * FROM ledgerflow.runs r WHERE {' AND '.join([*where, test])} ORDER BY {order} LIMIT {int(limit)})"
        for test in _status_tests(status)
    ]
    sql = f"SELECT {_SHOWN} FROM ({' UNION ALL '.join(parts)}) r ORDER BY r.id DESC LIMIT {int(limit)}"
    return [_shown(*row) for row in db.query(sql, params)]


def _status_tests(status: str | None) -> list[str]:
    """One test for each stored status that can be shown as `status`."""
    stored = {name: f"r.status = ANY ('{{{name}}}')" for name in RUN_STATUSES}
    if status == "waiting":
        return [stored[status], *(f"{stored[name]} AND {_STRANDED}" for name in ("pending", "running"))]
    if status in ("pending", "running"):
        return [f"{stored[status]} AND NOT {_STRANDED}"]
    return ["true" if status is None else stored[status]]


def _first_id(time: datetime) -> str:
    return f"{max(0, int(time.timestamp() * 1000)):012x}".ljust(32, "0")


def nodes(db: Database, run_id: str, offset: int, limit: int | None) -> list[Node]:
    """A page of rows: those outside fan-out items, then items in need of attention, then the rest."""
    page = """SELECT * FROM ledgerflow.nodes WHERE run_id = %s AND base <> ''
        ORDER BY strpos(base, ']/') > 0,
            strpos(base, ']/') > 0 AND status NOT IN ('failed', 'unknown', 'waiting_human'), born OFFSET %s LIMIT %s"""
    found = [Node(*fields) for (fields,) in db.query(f"SELECT {NODE} FROM ({page}) n", (run_id, offset, limit))]
    return sorted(found, key=lambda node: node.born)


def in_scope(db: Database, run_id: str, scope: str) -> list[Node]:
    """The rows whose path starts with `scope`, but for those in a deeper item."""
    sql = f"""{statements.SELECT_NODES} n.base > %(scope)s AND n.base < %(scope)s || chr(1114111)
        AND strpos(substr(n.base, length(%(scope)s) + 1), ']/') = 0 ORDER BY n.born"""
    return [Node(*fields) for (fields,) in db.query(sql, {"run": run_id, "scope": scope})]


def items(db: Database, run_id: str, path: str, statuses: Sequence[str], offset: int, limit: int) -> dict[str, Any]:
    """Each item is shown by one row: that which ended it, or else one that needs a person, or else its newest."""
    sql = """
        WITH inside AS (
            SELECT split_part(substr(base, length(%(path)s) + 2), ']', 1)::int AS index, base, round, born,
                status, error, parent = %(path)s AND last AS ended
            FROM ledgerflow.nodes WHERE run_id = %(run)s AND base >= %(path)s || '[' AND base < %(path)s || chr(92)),
        items AS MATERIALIZED (
            SELECT DISTINCT ON (index) index, base || CASE WHEN round > 1 THEN '@' || round ELSE '' END AS path, error,
                CASE WHEN NOT ended THEN CASE WHEN status = ANY (%(live)s) THEN status ELSE 'running' END
                     WHEN error IS NOT NULL AND status <> 'succeeded' THEN 'failed'
                     WHEN status = 'cancelled' THEN status ELSE 'succeeded' END AS status
            FROM inside ORDER BY index, ended DESC, inside.status IN ('waiting_human', 'unknown') DESC,
                inside.status = ANY (%(live)s) DESC, born DESC)
        SELECT (SELECT json_agg(page) FROM (SELECT * FROM items WHERE %(all)s OR status = ANY (%(statuses)s)
                                            ORDER BY index OFFSET %(offset)s LIMIT %(limit)s) page),
               (SELECT json_object_agg(status, n) FROM (SELECT status, count(*) n FROM items GROUP BY status) c)"""
    wanted = {"all": not statuses, "statuses": list(statuses), "offset": offset, "limit": limit}
    page, counts = db.query(sql, {"run": run_id, "path": path, "live": list(LIVE), **wanted})[0]
    page, counts = page or [], counts or {}
    total = sum(count for status, count in counts.items() if not statuses or status in statuses)
    return {"items": page, "counts": counts, "next_offset": offset + limit if page and offset + limit < total else None}


def node(db: Database, run_id: str, path: str) -> Node | None:
    base, round = split_path(path)
    sql = statements.SELECT_NODES + "n.base = %(base)s AND n.round = %(round)s"
    return next((Node(*row[0]) for row in db.query(sql, {"run": run_id, "base": base, "round": round})), None)


def awaiting_people(
    db: Database, run_id: str | None, limit: int | None, who: Sequence[str] | None = None, path: str | None = None
) -> list[Any]:
    """Open approvals and questions, each with its run's workflow and version and its subject.

    Those of one run come in order; those of all runs by deadline. `who` keeps those open to one of its entries.
    """
    where = "n.status = 'waiting_human'" + (" AND n.run_id = %(run)s" if run_id else "")
    base, round = split_path(path or "")
    if path is not None:
        where += " AND n.base = %(base)s AND n.round = %(round)s"
    if who is not None:
        where += " AND (json_typeof(n.state->'approvers') = 'null' OR (n.state->'approvers')::jsonb ?| %(who)s)"
    rows = db.query(
        f"""SELECT {NODE}, r.workflow, r.version,
                (SELECT payload FROM ledgerflow.events e WHERE e.run_id = n.run_id AND e.seq = n.data)
            FROM (SELECT * FROM ledgerflow.nodes n WHERE {where}
                  ORDER BY {"n.born" if run_id else "n.status, n.due_at"} LIMIT %(limit)s) n
            JOIN ledgerflow.runs r ON r.id = n.run_id ORDER BY {"n.born" if run_id else "n.due_at, n.run_id"}""",
        {"run": run_id, "limit": limit, "who": who and list(who), "base": base, "round": round},
    )
    return [(Node(*fields), *rest) for fields, *rest in rows]


def unknown_outcomes(db: Database, limit: int) -> list[tuple[Node, str]]:
    """Actions that wait for `resolve`, each with its workflow."""
    sql = f"""SELECT {NODE}, r.workflow FROM ledgerflow.nodes n JOIN ledgerflow.runs r ON r.id = n.run_id
        WHERE n.status = 'unknown' LIMIT %s"""
    return [(Node(*fields), workflow) for fields, workflow in db.query(sql, (limit,))]


def events(db: Database, run_id: str, after: int, limit: int | None, path: str | None = None) -> list[Event]:
    """Without their payloads."""
    where = "run_id = %(run)s AND seq > %(after)s::bigint" + ("" if path is None else " AND path = %(path)s")
    sql = f"SELECT {_EVENT} FROM ledgerflow.events WHERE {where} ORDER BY seq LIMIT %(limit)s"
    return [Event(*row) for row in db.query(sql, {"run": run_id, "after": after, "limit": limit, "path": path})]


def payloads(db: Database, run_id: str, seqs: Sequence[int | None]) -> dict[int, str]:
    wanted = [seq for seq in seqs if seq is not None]
    return dict(db.query(statements.PAYLOADS, (run_id, wanted))) if wanted else {}


def item_results(db: Database, run_id: str, path: str) -> list[tuple[dict[str, Any] | None, str | None]]:
    """The error and output that ended each item of an `each`, in the order of its input."""
    return db.query(
        """SELECT error, (SELECT payload FROM ledgerflow.events e WHERE e.run_id = n.run_id AND e.seq = n.output)
           FROM ledgerflow.nodes n WHERE run_id = %(run)s AND base >= %(path)s || '[' AND base < %(path)s || chr(92)
               AND parent = %(path)s AND last ORDER BY lane""",
        {"run": run_id, "path": path},
    )
