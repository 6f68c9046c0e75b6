"""Queries that change nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ledgerflow.models import statements
from ledgerflow.models.database import Database
from ledgerflow.models.errors import NotFound
from ledgerflow.models.processes import ALIVE
from ledgerflow.models.rows import Event, Node, Run, split_path
from ledgerflow.models.statements import NODE, RUN

_SERVED = f"ARRAY(SELECT split_part(jsonb_object_keys(routes), ':', 1) FROM ledgerflow.processes WHERE {ALIVE})"
_UNSERVED = f"(r.status IN ('pending', 'running') AND r.version <> ALL ({_SERVED}))"
# With no worker at all, a run is only early. With other workers alive, it waits for one that has its graph.
_STRANDED = f"({_UNSERVED} AND cardinality({_SERVED}) > 0)"
_SHOWN = f"{RUN}, CASE WHEN {_UNSERVED} THEN cardinality({_SERVED}) END"
_EVENT = "run_id::text, seq, date_part('epoch', at), type, path, attempt, data"


def _shown(fields: list[Any], other_workers: int | None) -> Run:
    run = Run(*fields)
    if other_workers is not None:
        run.status, run.reason = "waiting" if other_workers else run.status, "no_compatible_worker"
    return run


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id[:60]!r}. `ledgerflow runs` lists them.")


def run(db: Database, run_id: str) -> Run:
    for row in db.query(f"SELECT {_SHOWN} FROM ledgerflow.runs r WHERE r.id = %s", (run_id,)):
        return _shown(*row)
    raise no_such_run(run_id)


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
    by_status = {
        "waiting": f"r.status IN ('waiting', 'pending', 'running') AND (r.status = 'waiting' OR {_STRANDED})",
        "pending": f"r.status = 'pending' AND NOT {_STRANDED}",
        "running": f"r.status = 'running' AND NOT {_STRANDED}",
    }
    filters = {
        "workflow": (workflow, "r.workflow = %(workflow)s"),
        "status": (status, by_status.get(status or "", "r.status = %(status)s")),
        "key": (key, "r.key = %(key)s"),
        "since": (since and _first_id(since), "r.id >= %(since)s::uuid"),
        "until": (until and _first_id(until), "r.id < %(until)s::uuid"),
        "before": (before, "r.id < %(before)s::uuid"),
    }
    where = " AND ".join(sql for value, sql in filters.values() if value is not None) or "true"
    params = {name: value for name, (value, _) in filters.items()}
    sql = f"SELECT {_SHOWN} FROM ledgerflow.runs r WHERE {where} ORDER BY r.id DESC LIMIT {int(limit)}"
    return [_shown(*row) for row in db.query(sql, params)]


def _first_id(time: datetime) -> str:
    return f"{max(0, int(time.timestamp() * 1000)):012x}".ljust(32, "0")


def nodes(db: Database, run_id: str, offset: int, limit: int) -> list[Node]:
    """A page of rows: those outside fan-out items, then items in need of attention, then the rest."""
    page = """SELECT * FROM ledgerflow.nodes WHERE run_id = %s AND base <> ''
        ORDER BY strpos(base, ']/') > 0, strpos(base, ']/') > 0 AND status NOT IN ('failed', 'unknown', 'waiting_human'),
            born OFFSET %s LIMIT %s"""
    found = [Node(*fields) for (fields,) in db.query(f"SELECT {NODE} FROM ({page}) n", (run_id, offset, limit))]
    return sorted(found, key=lambda node: node.born)


def node(db: Database, run_id: str, path: str) -> Node | None:
    base, round = split_path(path)
    sql = statements.SELECT_NODES + "n.base = %(base)s AND n.round = %(round)s"
    return next((Node(*row[0]) for row in db.query(sql, {"run": run_id, "base": base, "round": round})), None)


def awaiting_people(db: Database, run_id: str | None, limit: int | None, who: Sequence[str] | None = None) -> list[Any]:
    """Open approvals and questions, each with its run's workflow and version and its subject.

    Those of one run come in order; those of all runs by deadline. `who` keeps those open to one of its entries.
    """
    where = "n.status = 'waiting_human'" + (" AND n.run_id = %(run)s" if run_id else "")
    if who is not None:
        where += " AND (json_typeof(n.state->'approvers') = 'null' OR (n.state->'approvers')::jsonb ?| %(who)s)"
    rows = db.query(
        f"""SELECT {NODE}, r.workflow, r.version,
                (SELECT payload FROM ledgerflow.events e WHERE e.run_id = n.run_id AND e.seq = n.data)
            FROM (SELECT * FROM ledgerflow.nodes n WHERE {where}
                  ORDER BY {"n.born" if run_id else "n.status, n.due_at"} LIMIT %(limit)s) n
            JOIN ledgerflow.runs r ON r.id = n.run_id ORDER BY {"n.born" if run_id else "n.due_at, n.run_id"}""",
        {"run": run_id, "limit": limit, "who": who and list(who)},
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
