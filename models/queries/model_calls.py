"""The record of model requests.

A history is a chain of events. Each one's payload holds only the `messages` that it adds, and its data names the
event that it comes `after`. So a conversation takes space in proportion to its length.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.registry import Registry
from ledgerflow.models.ledger.rows import split_path
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import documents, reads
from ledgerflow.models.values import notes, payloads, redaction

REQUESTED, REPLIED, FAILED = "model.requested", "model.replied", "model.failed"
NOTED = "model.noted"  # Messages that joined a history without being sent.
Message = dict[str, Any]
_INTERNAL = ("after", "messages", "checked")

_CHAIN = """
    WITH RECURSIVE chain AS (
        SELECT seq, data, payload FROM ledgerflow.events WHERE run_id = %(run)s AND seq = %(head)s
        UNION ALL
        SELECT e.seq, e.data, e.payload FROM chain c
        JOIN ledgerflow.events e ON e.run_id = %(run)s AND e.seq = (c.data->>'after')::int)
    SELECT payload FROM chain ORDER BY seq"""
_OF_NODE = """SELECT seq, type, date_part('epoch', at), attempt, data, payload FROM ledgerflow.events
    WHERE run_id = %s AND path = %s AND starts_with(type, 'model.') ORDER BY seq"""
_CALLED = """
    SELECT n.base, n.status, n.error, n.state, date_part('epoch', n.ended_at),
        (SELECT payload FROM ledgerflow.events e WHERE e.run_id = n.run_id AND e.seq = n.output)
    FROM ledgerflow.nodes n WHERE n.run_id = %s AND n.base = ANY (%s)"""
_VALUES = """SELECT n.spec, e.seq = n.output, e.payload FROM ledgerflow.nodes n
    JOIN ledgerflow.events e ON e.run_id = n.run_id AND e.seq IN (n.data, n.output)
    WHERE n.run_id = %s AND n.spec = ANY (%s)"""

_NOTED_SECRETS = """SELECT payload FROM ledgerflow.events
    WHERE run_id = %s AND strpos(payload, %s) > 0 AND strpos(payload, '"secret":') > 0"""


class History(NamedTuple):
    messages: list[Message]
    last: dict[str, Any]  # The payload of its latest event.


class Ending(NamedTuple):
    """How a row that an agent or a team called has ended."""

    path: str
    status: str
    error: dict[str, Any] | None
    state: dict[str, Any]
    at: float
    output: str | None


def extended(messages: list[Message], new: list[Message]) -> list[Message]:
    """A system message takes the place of the earlier one: many models allow only one."""
    if new and new[0]["role"] == "system":
        return [new[0], *messages[bool(messages) and messages[0]["role"] == "system" :], *new[1:]]
    return messages + new


def history(db: Database, run_id: str, head: int | None) -> History:
    found = History([], {})
    for (text,) in db.query(_CHAIN, {"run": run_id, "head": head}) if head else ():
        link = payloads.loads(text)
        found = History(extended(found.messages, link["messages"]), link)
    return found


def endings(db: Database, run_id: str, paths: Iterable[str]) -> dict[str, Ending]:
    return {row[0]: Ending(*row) for row in db.query(_CALLED, (run_id, [split_path(path)[0] for path in paths]))}


def of_node(db: Database, run_id: str, path: str) -> list[dict[str, Any]]:
    """A node's requests, oldest first, with secrets scrubbed. One that is in flight has neither `text` nor `error`.

    `messages` are those that the request added. Before them it sent `earlier_messages` more: those of the calls
    above it and their replies. The first call's `messages` are all that it sent.
    """
    calls: list[dict[str, Any]] = []
    messages: list[Message] = []
    head, shown = None, 0
    for seq, type_, at, attempt, data, text in db.query(_OF_NODE, (run_id, path)):
        facts, payload = data or {}, payloads.loads(text)
        if type_ != FAILED:
            if facts.get("after") != head:
                messages, shown = history(db, run_id, facts.get("after")).messages, 0
            messages, head = extended(messages, payload["messages"]), seq
        if type_ == REQUESTED:
            sent = {"messages": messages[shown:], "earlier_messages": shown, "model": facts["model"]}
            unanswered = dict.fromkeys(("text", "input_tokens", "output_tokens", "tokens", "cost", "seconds", "error"))
            calls.append({"seq": seq, "at": documents.time(at), "attempt": attempt, **sent, **unanswered})
            calls[-1].update(tool_calls=[], raw=None)
        elif type_ != NOTED:
            calls[-1].update({name: value for name, value in (facts | payload).items() if name not in _INTERNAL})
        if type_ != NOTED:
            shown = len(messages)
    scrubbed: list[dict[str, Any]] = redaction.scrub_data(calls, _secrets(db, run_id)) if calls else []
    return scrubbed


def _secrets(db: Database, run_id: str) -> list[str]:
    """The values of every secret field in a run, any of which a prompt may quote."""
    graph = Registry(db).graph(reads.run(db, run_id).version)
    marked = [spec.id for spec in graph.specs.values() if "'writeOnly'" in str((spec.output, spec.options))]
    noted = db.query(_NOTED_SECRETS, (run_id, notes.OPENING))
    found = [secret for (text,) in noted for secret in redaction.secrets_in(notes.parse(text), {})]
    for id, is_output, text in db.query(_VALUES, (run_id, [ROOT, *marked])) if graph.has_secrets else ():
        spec = graph.specs[id]
        given = [spec.options.get(name, {}) for name in ("input", "subject", "arguments")]
        for schema in [spec.output] if is_output else [*given, graph.input] if id == ROOT else given:
            found += redaction.secrets_in(notes.parse(text), schema)
    # Inside JSON text, such as a tool's arguments, a secret is spelt with escapes.
    return [*found, *(payloads.dumps(secret, "A secret")[1:-1] for secret in found)]
