"""The statements that read and write runs, built from the fields of rows.py.

Rows travel as one JSON parameter each way, so that a batch of any size is one prepared statement.
"""

from dataclasses import fields
from functools import cache
from typing import Any, get_args

from ledgerflow.models.ledger.events import Event
from ledgerflow.models.ledger.rows import COLUMN_NAMES, Node, Run
from ledgerflow.models.record import Record

SMALL_RUN = 64  # A run with no more rows than this is read whole.
RECENT_EVENTS = 12  # Their small payloads come along, since the next node most likely reads one of them.
TOPICS = {
    "run.completed": "completed",
    "run.failed": "failed",
    "node.waiting_human": "needs_person",
    "node.unknown": "needs_person",
    "node.reminded": "needs_person",
}
_IDS = "ANY ($1::uuid[])"
# Bounds every later wait for a row's lock in this transaction. Unlike a session's setting, it works through a pooler.
_LOCK_TIMEOUT = "(SELECT set_config('lock_timeout', ${}, true)) IS NOT NULL"
_SQL_TYPES = {float: "float8", bool: "bool", int: "int"}
_NODE_CONSTANTS = ("run_id", "base", "round", "kind", "born")
_RUN_CONSTANTS = ("id", "workflow", "input_digest", "trace_id", "priority", "tenant", "created_at")
_INSERT_LABELS = """INSERT INTO ledgerflow.labels (value, run_id, name) SELECT l.value, x.id, l.key
    FROM json_to_recordset($2::json) AS x(id uuid, state json), json_each_text(x.state->'labels') l
    WHERE x.id = ANY (ARRAY(SELECT id FROM won))"""


def _columns(row: Any) -> dict[str, str]:
    """The SQL type of each field."""
    return {field.name: "uuid" if field.name in ("id", "run_id") else _sql_type(field.type) for field in fields(row)}


def _sql_type(annotation: Any) -> str:
    python = next(iter(get_args(annotation)), annotation)  # Of `X | None`, X. Of a Literal, its first value.
    return "json" if isinstance(python, type) and issubclass(python, Record) else _SQL_TYPES.get(python, "text")


def _incoming(row: Any, parameter: int) -> str:
    types = ", ".join(f"{name} {type_}" for name, type_ in _columns(row).items())
    return f"json_to_recordset(${parameter}::json) AS x({types})"


def _values(row: Any) -> dict[str, str]:
    """What to write, by column."""
    return {
        COLUMN_NAMES.get(name, name): f"to_timestamp(x.{name})" if sql == "float8" else f"x.{name}"
        for name, sql in _columns(row).items()
    }


def _insert(table: str, row: Any, parameter: int) -> str:
    values = _values(row)
    return (
        f"INSERT INTO ledgerflow.{table} ({', '.join(values)})"
        f" SELECT {', '.join(values.values())} FROM {_incoming(row, parameter)}"
    )


def as_array(row: Any, alias: str) -> str:
    """A select-list entry that gives `row`'s fields in order, as in `Node(*array)`."""
    columns = ((COLUMN_NAMES.get(name, name), sql) for name, sql in _columns(row).items())
    values = (f"date_part('epoch', {alias}.{name})" if sql == "float8" else f"{alias}.{name}" for name, sql in columns)
    return f"json_build_array({', '.join(values)})"


@cache
def write(*, new: bool, webhooks: bool, labels: bool = False) -> str:
    """Writes the changes of many runs. A run's rows are written only if its own guard holds; returns those ids."""
    if new:
        runs = (
            f"{_insert('runs', Run, 2)} WHERE x.id = {_IDS}"
            " ON CONFLICT (key, workflow) WHERE key IS NOT NULL DO NOTHING RETURNING id"
        )
    else:
        changes = ", ".join(f"{name} = {value}" for name, value in _values(Run).items() if name not in _RUN_CONSTANTS)
        runs = (
            f"UPDATE ledgerflow.runs r SET {changes} FROM {_incoming(Run, 2)}"
            f" WHERE {_LOCK_TIMEOUT.format(5)} AND r.id = {_IDS} AND r.id = x.id AND r.rev = x.rev - 1 RETURNING r.id"
        )
    won = "WHERE x.run_id = ANY (ARRAY(SELECT id FROM won))"
    changes = ", ".join(f"{name} = excluded.{name}" for name in _values(Node) if name not in _NODE_CONSTANTS)
    nodes = f"{_insert('nodes', Node, 3)} {won} ON CONFLICT (run_id, base, round) DO UPDATE SET {changes}"
    events = f"{_insert('events', Event, 4)} {won}"
    if webhooks:
        topics = ", ".join(f"('{type_}', '{topic}')" for type_, topic in TOPICS.items())
        events += f""" RETURNING run_id, seq, type), outbox AS (
            INSERT INTO ledgerflow.deliveries (run_id, seq, webhook, topic, due_at)
            SELECT e.run_id, e.seq, w.name, t.topic, now()
            FROM ledgerflow.webhooks w, events e, (VALUES {topics}) t (type, topic)
            WHERE t.type = e.type AND t.topic = ANY (w.topics)"""
    if labels:
        events += f"), labels AS ({_INSERT_LABELS}"
    return f"WITH won AS ({runs}), nodes AS ({nodes}), events AS ({events}) SELECT to_json(id) FROM won"


RUN = as_array(Run, "r")
NODE = as_array(Node, "n")

LOCK = f"SELECT 1 FROM ledgerflow.runs WHERE {_LOCK_TIMEOUT.format(2)} AND id = {_IDS} ORDER BY id FOR NO KEY UPDATE"
LOAD = f"""
    SELECT json_build_array({RUN},
        (SELECT json_agg({NODE}) FROM ledgerflow.nodes n WHERE n.run_id = r.id AND r.size <= {SMALL_RUN}),
        (SELECT json_agg(json_build_array(seq, payload)) FROM ledgerflow.events e WHERE e.run_id = r.id
            AND e.seq BETWEEN r.seq - {RECENT_EVENTS} AND r.seq AND octet_length(payload) < 4096))
    FROM ledgerflow.runs r WHERE r.id = {_IDS}"""
SELECT_NODES = f"SELECT {NODE} FROM ledgerflow.nodes n WHERE n.run_id = %(run)s AND "
# The limit keeps the planner from turning the join around, which would read the whole run.
SELECT_PATHS = f"""
    SELECT {NODE} FROM json_to_recordset($2::json) AS x(base text, round int), LATERAL (
        SELECT * FROM ledgerflow.nodes WHERE run_id = $1 AND base = x.base COLLATE "C" AND round = x.round LIMIT 1) n"""
SELECT_LATEST = f"""
    SELECT {NODE} FROM json_array_elements_text($2::json) AS x(base), LATERAL (
        SELECT * FROM ledgerflow.nodes WHERE run_id = $1 AND base = x.base COLLATE "C" ORDER BY round DESC LIMIT 1) n"""
# With `seq = ANY`, a plan made for a short run would compare each of the run's events with the whole list.
PAYLOADS = """SELECT e.* FROM (SELECT %s::uuid AS run, unnest(%s::int[]) AS seq) x, LATERAL (
    SELECT seq, payload FROM ledgerflow.events WHERE run_id = x.run AND seq = x.seq LIMIT 1) e"""
BY_KEY = "SELECT key, id::text, input_digest FROM ledgerflow.runs WHERE workflow = %s AND key = ANY (%s)"
