"""Conditions that change the status or reason shown for a run, though its row does not store them.

No live worker may have the run's version, it or its workflow may be paused, or one of its nodes may be set aside or
wait for a shared budget. This is raw SQL about the runs `r`, since the read of one run uses it as well as the lists.
"""

from typing import Any

from ledgerflow.models.ledger import holds, set_aside
from ledgerflow.models.ledger.errors import Error, Reason
from ledgerflow.models.ledger.rows import Run
from ledgerflow.models.ledger.state import Pause, RunState
from ledgerflow.models.ledger.statements import RUN
from ledgerflow.models.ledger.statuses import RUN_STATUSES
from ledgerflow.models.record import json_key
from ledgerflow.models.stores.processes import ALIVE

SERVED_VERSIONS = f"ARRAY(SELECT split_part(jsonb_object_keys(routes), ':', 1) FROM ledgerflow.processes WHERE {ALIVE})"
UNSERVED = f"(r.status IN ('pending', 'running') AND r.version <> ALL ({SERVED_VERSIONS}))"
# With no worker at all, a run keeps its status. If only workers of other versions are alive, it is shown as waiting.
STRANDED = f"({UNSERVED} AND cardinality({SERVED_VERSIONS}) > 0)"


def _has(field: str) -> str:
    """The test on the text spares parsing the state of most runs."""
    key = json_key(RunState, field)
    return f"(strpos(r.state::text, '\"{key}\"') > 0 AND r.state->'{key}' IS NOT NULL)"


_WAITS_FOR_BUDGET = holds.under(f"'{holds.BUDGET}'")
PAUSED = f"""(r.ended_at IS NULL AND NOT ({_has("cancelled_by")} AND NOT {_has("rollback")})
    AND ({_has("paused")} OR r.workflow IN (SELECT workflow FROM ledgerflow.pauses)))"""
# With the ids in an array, Postgres starts from the live rows. Otherwise it walks every run when few match.
AMONG_PAUSED = f"r.id = ANY (ARRAY(SELECT r.id FROM ledgerflow.runs r WHERE {PAUSED}))"
OVER_BUDGET = f"""(r.id = ANY (ARRAY(SELECT n.run_id FROM ledgerflow.nodes n WHERE {_WAITS_FOR_BUDGET}))
    AND NOT {PAUSED})"""
_WORKFLOWS_PAUSE = """(SELECT json_build_array(p.paused_by, date_part('epoch', p.at)) FROM ledgerflow.pauses p
    WHERE p.workflow = r.workflow)"""
# The `||` rules out the index on slots, so only this run's rows are read, however many other runs wait.
_BUDGET_WAIT = f"""CASE WHEN {_has("has_budget_waits")} THEN (SELECT n.error FROM ledgerflow.nodes n
    WHERE n.run_id = r.id AND starts_with(n.slot || '', '{holds.BUDGET}') LIMIT 1) END"""
# The arguments of `as_shown`.
COLUMNS = f"""{RUN}, CASE WHEN {UNSERVED} THEN cardinality({SERVED_VERSIONS}) END,
    CASE WHEN r.ended_at IS NULL THEN json_build_array({set_aside.OF_RUN}, {_WORKFLOWS_PAUSE}, {_BUDGET_WAIT}) END"""


def shown_as(status: str) -> list[str]:
    """One condition for each stored status that can be shown as `status`."""
    stored = {name: f"r.status = ANY (ARRAY['{name}'])" for name in RUN_STATUSES}
    if status == "waiting":
        return [stored[status], *(f"{stored[name]} AND {STRANDED}" for name in ("pending", "running"))]
    return [f"{stored[status]} AND NOT {STRANDED}" if status in ("pending", "running") else stored[status]]


def as_shown(fields: list[Any], other_workers: int | None, obstacles: list[Any] | None) -> Run:
    run = Run(*fields)
    set_aside_entry, workflows_pause, budget_wait = obstacles or (None, None, None)
    if budget_wait is not None:
        run.reason, run.error = Reason.OVER_BUDGET.value, Error.load(budget_wait)
    if run.ended_at is not None:
        run.state.paused = None
    elif workflows_pause is not None and run.state.paused is None and not run.is_cancelling:
        run.state.paused = Pause(by=workflows_pause[0], at=workflows_pause[1], of_workflow=True)
    if run.state.paused is not None:
        run.reason = Reason.PAUSED.value
    if other_workers is not None:
        run.status, run.reason = "waiting" if other_workers else run.status, Reason.NO_COMPATIBLE_WORKER.value
    if set_aside_entry is not None:
        run.reason, run.error = set_aside.CODE, set_aside.as_error(*set_aside_entry)
    return run
