"""Finds the rows of a run that its status alone would hide. It is raw SQL, as every read of a run's state uses it."""

from collections.abc import Collection, Sequence

from ledgerflow.models.documents import CaveatCode
from ledgerflow.models.graphs.kinds import kinds_where
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import json_key


def _state(field: str) -> str:
    return f"state->>'{json_key(NodeState, field)}'"


def _has(field: str) -> str:
    return f"{_state(field)} IS NOT NULL"


def _where(test: str) -> str:
    return f"""SELECT CASE round WHEN 1 THEN base ELSE base || '@' || round END, born
        FROM ledgerflow.nodes WHERE run_id = %(run)s AND {test}"""


SKIPPED_BY_HAND = f"(status = 'skipped' AND phase <> '' AND NOT {_has('undoes')})"  # As `Node.skipped_by_hand`.
_ACTIONS, _JOBS = kinds_where(lambda traits: traits.has_effects), kinds_where(lambda traits: traits.polls)
_IS_ACTION = "kind = ANY (%(actions)s)"
_QUERIES: dict[CaveatCode, str] = {
    "outcome_unknown": _where(
        f"{_IS_ACTION} AND ({_has('investigation')} OR status = 'failed' AND {_has('unsettled')})"
    ),
    "job_unconfirmed": _where(f"kind = ANY (%(jobs)s) AND {_has('abandoned')}"),
    "late_effect": _where(f"{_IS_ACTION} AND {_has('late_results')}"),
    # A later rollback may make another row to undo the same result. The rest of a failed rollback never begins.
    "not_undone": f"""SELECT regexp_replace(base, '[.]compensate$', ''), min(born) FROM ledgerflow.nodes
        WHERE run_id = %(run)s AND {_IS_ACTION} AND {_has("undoes")} GROUP BY base, {_state("undoes")}
        HAVING NOT bool_or(status = 'succeeded' OR status = ANY (%(may_yet_undo)s))""",
    "no_compensation": _where(f"spec = ANY (%(lasting)s) AND status = 'succeeded' AND NOT {_has('reused')}"),
    "skipped": _where(SKIPPED_BY_HAND),
}


def paths(
    db: Database, run_id: str, codes: Sequence[CaveatCode], lasting: Collection[str], *, rollback_failed: bool
) -> dict[CaveatCode, list[str]]:
    """The paths for those of `codes` that have any. `lasting` are the specs of the actions that nothing undoes."""
    if not codes:
        return {}
    columns = (f"ARRAY(SELECT path FROM ({_QUERIES[code]}) found (path, born) ORDER BY born)" for code in codes)
    may_yet_undo = [status for status in LIVE if not (rollback_failed and status == "waiting")]
    params = {"run": run_id, "actions": _ACTIONS, "jobs": _JOBS, "lasting": list(lasting), "may_yet_undo": may_yet_undo}
    (row,) = db.query(f"SELECT {', '.join(columns)}", params)
    return {code: found for code, found in zip(codes, row, strict=True) if found}
