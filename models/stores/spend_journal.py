"""Counts each model request once, with no row that requests queue on.

The statement that writes a model event also appends a row to the journal, so both land or neither does. The beat moves
those rows into daily sums, in one statement too. Readers add the journal to the sums, so they never wait for the beat.
"""

from ledgerflow.models.ledger.events import EventData
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import json_key

EVENTS = frozenset({"model.requested", "model.replied", "model.failed"})
GROUPS = ("day", "workflow", "tenant", "model")
MEASURES = ("requests", "input_tokens", "output_tokens", "unpriced", "cost")
BATCH = 20_000
_GROUPS, _MEASURES = ", ".join(GROUPS), ", ".join(MEASURES)


def append(events: str) -> str:
    """SQL that journals the model events among `events`, a relation with their run_id, seq, at, type and data.

    The event of an interrupted request names no model. It holds only what the budgets assumed, which is not spend.
    """
    model, input_tokens, output_tokens, tokens, cost, error = (
        f"(e.data->>'{json_key(EventData, field)}')"
        for field in ("model", "input_tokens", "output_tokens", "tokens", "cost", "error")
    )
    never_sent = f"{error}::json->>'code' = 'model_not_configured'"
    return f"""INSERT INTO ledgerflow.spend_journal (run_id, seq, {_GROUPS}, {_MEASURES})
        SELECT e.run_id, e.seq, (e.at AT TIME ZONE 'UTC')::date, r.workflow, r.tenant, {model},
            CASE WHEN e.type = 'model.requested' THEN 1 WHEN {never_sent} THEN -1 ELSE 0 END,
            coalesce({input_tokens}::bigint, 0), coalesce({output_tokens}::bigint, 0),
            ({tokens} IS NOT NULL AND {cost} IS NULL)::int, coalesce(round({cost}::numeric, 12), 0)
        FROM {events} e JOIN ledgerflow.runs r ON r.id = e.run_id
        WHERE CASE WHEN e.type = ANY ('{{{",".join(sorted(EVENTS))}}}') THEN {model} IS NOT NULL END"""


# Sums are updated in the order of their keys, so that two beats cannot deadlock.
_FOLD = f"""
    WITH moved AS (
        DELETE FROM ledgerflow.spend_journal WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM ledgerflow.spend_journal LIMIT {BATCH} FOR UPDATE SKIP LOCKED)) RETURNING *),
    summed AS (
        INSERT INTO ledgerflow.spend AS s ({_GROUPS}, {_MEASURES})
        SELECT {_GROUPS}, {", ".join(f"sum({name})" for name in MEASURES)} FROM moved
        GROUP BY {_GROUPS} ORDER BY {_GROUPS}
        ON CONFLICT ({_GROUPS}) DO UPDATE SET {", ".join(f"{name} = s.{name} + excluded.{name}" for name in MEASURES)})
    SELECT count(*) FROM moved"""


def fold(db: Database) -> None:
    while db.query(_FOLD)[0][0] == BATCH:
        pass
