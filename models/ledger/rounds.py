"""The rounds of one name in a run, as `History` needs them: each is read once for a view, and only in outline."""

from typing import NamedTuple

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statuses import NodeStatus
from ledgerflow.models.postgres.database import Connection, call
from ledgerflow.models.record import json_key

_DECISION = json_key(NodeState, "decision")
_UNDECIDED = NodeState()
_FINAL = f"""
    SELECT json_agg(json_build_array(round, born, status, output,
        CASE WHEN strpos(state::text, '"{_DECISION}"') > 0 THEN state END))
    FROM ledgerflow.nodes WHERE run_id = $1 AND base = $2 AND round > $3 AND status IN ('succeeded', 'skipped')"""


class Outline(NamedTuple):
    """Of a row that will not change again."""

    ordinal: int
    status: NodeStatus
    output: int | None
    state: NodeState  # Only its decision can be relied on.


Round = Node | Outline


def outlines(conn: Connection, run_id: str, base: str, after: int) -> dict[int, Outline]:
    """By round."""
    (rows,) = call(conn, _FINAL, run_id, base, after)
    return {
        round: Outline(ordinal, status, output, NodeState.load(state) if state else _UNDECIDED)
        for round, ordinal, status, output, state in rows or ()
    }
