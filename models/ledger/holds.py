"""A held row is one that would be ready, but for a pause or a shared budget. It waits, and keeps its phase.

Its slot says what it waits for, so that the index on slots finds it again. Each slot ends with its run's id, so the
oldest runs are found first. This is raw SQL because the orchestrator looks on every sweep.
"""

from collections.abc import Sequence

from ledgerflow.models.ledger.rows import HELD
from ledgerflow.models.ledger.set_aside import NOT_SET_ASIDE
from ledgerflow.models.postgres.database import Database

PAUSE, BUDGET = f"{HELD}pause:", f"{HELD}budget:"
_OF_WORKFLOW = f"{PAUSE}workflow:"
_DIGITS = 10  # Revisions are padded, so that they sort as text.


def of_run(run_id: str) -> str:
    return f"{PAUSE}run:{run_id}"


def of_workflow(workflow: str, run_id: str) -> str:
    return f"{_OF_WORKFLOW}{workflow}:{run_id}"


def of_budget(account: str, revision: int, run_id: str) -> str:
    """`revision` is the account's when it refused. So an addition that races with the refusal still wakes the row."""
    return f"{BUDGET}{account}:{revision:0{_DIGITS}}:{run_id}"


def between(low: str, high: str) -> str:
    """SQL: the row `n` is held, with a slot from `low` up to `high`, which are SQL too."""
    return f'n.status = \'waiting\' AND n.slot >= ({low}) COLLATE "C" AND n.slot < ({high}) COLLATE "C"'


def under(prefix: str) -> str:
    """SQL: the row `n` is held, with a slot that starts with `prefix`, which is SQL too."""
    return between(prefix, f"{prefix} || chr(1114111)")


_RELEASED = f"""
    SELECT found.* FROM (
        SELECT '{_OF_WORKFLOW}' || name || ':', '{_OF_WORKFLOW}' || name || ';' FROM ledgerflow.workflows w
        WHERE NOT EXISTS (SELECT FROM ledgerflow.pauses WHERE workflow = w.name)
        UNION ALL
        SELECT '{BUDGET}' || id || ':', '{BUDGET}' || id || ':' || lpad(revision::text, {_DIGITS}, '0')
        FROM ledgerflow.budget_accounts WHERE revision > 0 AND ends_at > to_timestamp(%(now)s)) ranges (low, high),
    LATERAL (
        SELECT n.run_id::text, CASE WHEN n.round = 1 THEN n.base ELSE n.base || '@' || n.round END
        FROM ledgerflow.nodes n WHERE {between("low", "high")} AND {NOT_SET_ASIDE}
            AND n.run_id NOT IN (SELECT unnest(%(skip)s::uuid[]))
        ORDER BY n.slot, n.born LIMIT %(most)s) found
    WHERE EXISTS (SELECT FROM ledgerflow.nodes n WHERE {under(f"'{HELD}'")})"""  # Mostly none is held.


def released(db: Database, most: int, skip_runs: Sequence[str]) -> list[tuple[str, str]]:
    """The run and path of up to `most` held rows for each workflow that was resumed and each budget that was raised."""
    return db.query(_RELEASED, {"now": db.now(), "most": most, "skip": list(skip_runs)})
