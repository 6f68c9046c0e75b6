"""Finds rows that are ready, overdue or abandoned, across all runs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson

from ledgerflow.models.ledger import trails
from ledgerflow.models.ledger.set_aside import NOT_SET_ASIDE
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.postgres.database import Connection, Database, call, transaction
from ledgerflow.models.record import json_key
from ledgerflow.models.stores.processes import ALIVE
from ledgerflow.models.values import payloads

MAX_TENANT_BYTES = 255  # Beside the longest slot, a longer one would not fit in an index entry.
MOST_ARRIVALS = 10_000  # Rows that one look reads.
_READY = "status = 'pending' AND NOT sent"
_PATH = "CASE WHEN n.round = 1 THEN n.base ELSE n.base || '@' || n.round END"
_STOPPING = f"n.state->'{json_key(NodeState, 'stopping')}' IS NOT NULL"
_HEAD = f'SELECT route, rank, line, due_at FROM ledgerflow.nodes WHERE {_READY} AND route = l.route COLLATE "C"'
_ORDER = "ORDER BY route, rank, line, due_at LIMIT 1"

# The column `line` holds the name of a row's fair queue. This skips from the first row of one fair queue to that of
# the next, so its cost does not depend on their lengths.
_FAIR_QUEUES = f"""
    WITH RECURSIVE heads AS (
        SELECT head.*, 1 AS place FROM json_to_recordset($1::json) AS l(route text, rank int, name text),
            LATERAL ({_HEAD} AND (rank, line) > (l.rank, l.name COLLATE "C") {_ORDER}) head
        UNION ALL
        SELECT head.*, place + 1 FROM heads l,
            LATERAL ({_HEAD} AND (rank, line) > (l.rank, l.line) {_ORDER}) head WHERE place < $2)
    SELECT json_build_array(route, rank, line, date_part('epoch', due_at)) FROM heads"""

# `ticket > 0` is true of every ready row. It selects the index by time, which no other query may be planned on.
_ARRIVED = f"SELECT route, rank, line, due_at FROM ledgerflow.nodes WHERE {_READY} AND ticket > 0 AND due_at"
_CHANGES = f"""
    SELECT json_build_array(route, rank, line, date_part('epoch', min(due_at))) FROM (
        SELECT head.* FROM json_to_recordset($1::json) AS l(route text, rank int, name text, since float8), LATERAL (
            {_HEAD} AND rank = l.rank AND line = l.name COLLATE "C" AND due_at >= to_timestamp(l.since) {_ORDER}) head
        UNION ALL ({_ARRIVED} BETWEEN to_timestamp($2) AND to_timestamp($3) ORDER BY due_at LIMIT {MOST_ARRIVALS})
        UNION ALL ({_ARRIVED} > to_timestamp($3) ORDER BY due_at LIMIT 1)
    ) found GROUP BY route, rank, line"""

_FRONT = f"""FROM ledgerflow.nodes n
    WHERE {_READY} AND route = l.route COLLATE "C" AND rank = l.rank AND line = l.name COLLATE "C"
        AND due_at BETWEEN to_timestamp(coalesce(l.since, 0)) AND to_timestamp($2) AND {NOT_SET_ASIDE}
    ORDER BY due_at LIMIT l.share FOR NO KEY UPDATE SKIP LOCKED"""
_SHARES = "json_to_recordset($1::json) AS l(route text, rank int, name text, share int, since float8)"
_FIRST = f"SELECT head.* FROM {_SHARES}, LATERAL (SELECT json_build_array(run_id, {_PATH}) {_FRONT}) head"
_TAKE = f"""
    UPDATE ledgerflow.nodes n SET sent = true, due_at = to_timestamp($3) WHERE ctid = ANY (ARRAY(
        SELECT head.ctid FROM {_SHARES}, LATERAL (SELECT ctid {_FRONT}) head))
    RETURNING json_build_array(run_id, {_PATH}, ticket, born, spec, fan, route, rank, line)"""

_SLOTS_USED = """SELECT slot, count(*) FROM ledgerflow.nodes
    WHERE slot = ANY (%s) AND (sent OR status <> 'pending') GROUP BY slot"""


class FairQueue(NamedTuple):
    """Ready rows that the same workers can take, with one priority, one tenant and one limit.

    The fair queues of one rank take turns, so that no tenant can starve another.
    """

    route: str
    rank: int
    name: str

    @property
    def limit(self) -> tuple[str, int] | None:
        """Its slot, and how many may hold that slot."""
        size, slot, _ = self.name.split("|", 2)
        return (slot, int(size)) if slot else None


class Dispatch(NamedTuple):
    run_id: str
    path: str
    ticket: int
    ordinal: int
    spec: str
    fan_out: str | None
    route: str
    rank: int
    fair_queue: str

    @property
    def waited_in(self) -> FairQueue:
        return FairQueue(self.route, self.rank, self.fair_queue)


class Due(NamedTuple):
    run_id: str
    path: str
    ticket: int
    route: str | None
    due_at: float


def fair_queue_name(tenant: str, slot: str | None, size: int) -> str:
    if len(tenant.encode()) > MAX_TENANT_BYTES:
        tenant = payloads.digest(tenant)
    return f"{size}|{slot or ''}|{tenant}"


def start_of(route: str) -> FairQueue:
    """A position before all of a route's fair queues."""
    return FairQueue(route, -(2**31), "")


def fair_queues(conn: Connection, starts: list[FairQueue], most: int) -> dict[FairQueue, float]:
    """Up to `most` fair queues after each start, with the time when each one's first row is due."""
    rows = call(conn, _FAIR_QUEUES, orjson.dumps([start._asdict() for start in starts]), most)
    return {FairQueue(route, rank, name): due_at for route, rank, name, due_at in rows}


def changes(
    conn: Connection, heads: Mapping[FairQueue, float], since: float, now: float
) -> list[tuple[FairQueue, float]]:
    """Fair queues, each with the time of its first row among these: for those in `heads`, the rows from that time on;
    the rows that fell due between `since` and `now`; and the next row to fall due.
    """
    known = orjson.dumps([{**queue._asdict(), "since": at} for queue, at in heads.items()])
    return [(FairQueue(route, rank, name), at) for route, rank, name, at in call(conn, _CHANGES, known, since, now)]


def at_their_limits(conn: Connection, queues: Iterable[FairQueue]) -> set[FairQueue]:
    limits = _limits(queues)
    used = _slots_used(conn, limits) if limits else Counter()
    return {queue for queue, (slot, size) in limits.items() if used[slot] >= size}


def take(
    conn: Connection,
    shares: dict[FairQueue, int],
    now: float,
    deadline: float,
    heads: Mapping[FairQueue, float] | None = None,
) -> list[Dispatch]:
    """Mark the first rows of these fair queues as sent until `deadline`, as far as their limits allow.

    Rows that are due before a fair queue's time in `heads` are passed over, and so are the index entries of dead ones.
    """

    def mark(shares: dict[FairQueue, int]) -> list[Dispatch]:
        return [Dispatch(*row) for row in call(conn, _TAKE, _as_json(shares, heads or {}), now, deadline)]

    if not (limits := _limits(shares)):
        return mark(shares)
    with transaction(conn):
        conn.execute("SELECT pg_advisory_xact_lock(hashtext('ledgerflow.admission'))")
        used, taken = _slots_used(conn, limits), []
        # A fair queue may have fewer rows than it is admitted. The places that it leaves go to those after it.
        while admitted := _admit(shares, limits, used.copy()):
            taken += (rows := mark(admitted))
            counts = Counter(row.waited_in for row in rows)
            used.update(limits[row.waited_in][0] for row in rows if row.waited_in in limits)
            shares = {
                queue: share - counts[queue]
                for queue, share in shares.items()
                if counts[queue] == admitted.get(queue, 0)
            }
        return taken


def _admit(
    shares: dict[FairQueue, int], limits: dict[FairQueue, tuple[str, int]], used: Counter[str]
) -> dict[FairQueue, int]:
    """As much of each share, in order, as fits in its limit. Counts it in `used`, and leaves out those with none."""
    admitted = dict(shares)
    for queue, share in shares.items():
        if queue in limits:
            slot, size = limits[queue]
            admitted[queue] = max(0, min(share, size - used[slot]))
            used[slot] += admitted[queue]
    return {queue: count for queue, count in admitted.items() if count}


def first(conn: Connection, queue: FairQueue, now: float, heads: Mapping[FairQueue, float]) -> list[tuple[str, str]]:
    """The run and path of the row that `take` would take first, if there is one."""
    return [(run_id, path) for run_id, path in call(conn, _FIRST, _as_json({queue: 1}, heads), now)]


def _limits(queues: Iterable[FairQueue]) -> dict[FairQueue, tuple[str, int]]:
    return {queue: limit for queue in queues if (limit := queue.limit)}


def _slots_used(conn: Connection, limits: dict[FairQueue, tuple[str, int]]) -> Counter[str]:
    return Counter(dict(conn.execute(_SLOTS_USED, ([slot for slot, _ in limits.values()],)).fetchall()))


def _as_json(shares: dict[FairQueue, int], heads: Mapping[FairQueue, float]) -> bytes:
    return orjson.dumps([{**queue._asdict(), "share": n, "since": heads.get(queue)} for queue, n in shares.items()])


def _due(db: Database, rows: str, where: str, skip_runs: Sequence[str], **params: object) -> list[Due]:
    sql = f"""SELECT n.run_id::text, {_PATH}, n.ticket, n.route, date_part('epoch', n.due_at) FROM {rows} n
        WHERE n.run_id NOT IN (SELECT unnest(%(skip)s::uuid[])) AND {NOT_SET_ASIDE} AND {where}"""
    return [Due(*row) for row in db.query(sql, {"skip": list(skip_runs), **params})]


def overdue(db: Database, status: str, before: float, most: int, skip_runs: Sequence[str] = ()) -> list[Due]:
    """Rows whose deadline passed: a sent message if `pending`, an attempt if `running`, otherwise a wait."""
    assert status in ("pending", "running", "waiting", "waiting_human")
    rows, is_due = "ledgerflow.nodes", "n.due_at <= to_timestamp(%(before)s)"
    where = f"n.status = '{status}' {'AND n.sent' if status == 'pending' else ''} AND {is_due}"
    if status == "running":  # After a restart, workers first get the time to hand in the results that they kept.
        rows, where = trails.running(is_due), "pg_postmaster_start_time() < to_timestamp(%(before)s) - interval '2 s'"
    return _due(db, rows, f"{where} ORDER BY n.due_at LIMIT %(most)s", skip_runs, before=before, most=most)


def abandoned(db: Database, most: int, skip_runs: Sequence[str] = ()) -> list[Due]:
    """Attempts whose worker has no lease."""
    rows = trails.running(f"n.worker <> ALL (ARRAY(SELECT id FROM ledgerflow.processes WHERE {ALIVE}))")
    return _due(db, rows, "true LIMIT %(most)s", skip_runs, most=most)


def check_writable(db: Database) -> None:
    """Raises while Postgres is read-only, which the queries above do not notice."""
    db.query("UPDATE ledgerflow.identity SET id = id WHERE false")


def next_deadline(db: Database) -> float | None:
    """When the next wait runs out."""
    sql = f"""SELECT date_part('epoch', min(due_at)) FROM ledgerflow.nodes n
        WHERE status IN ('waiting', 'waiting_human') AND {NOT_SET_ASIDE}"""
    at: float | None = db.query(sql)[0][0]
    return at


def held_by(db: Database, worker: str) -> list[tuple[str, str, int, bool]]:
    """The run, path and ticket of each attempt that a worker has claimed, and whether it should stop."""
    rows = trails.running("n.worker = %(worker)s")
    sql = f"SELECT n.run_id::text, {_PATH}, n.ticket, {_STOPPING} FROM {rows} n WHERE {NOT_SET_ASIDE}"
    return db.query(sql, {"worker": worker})
