"""Two conditions that change the status or reason shown for a run, though its row does not store them.

No live worker may have the run's version, or one of its nodes may be set aside. This is raw SQL about the runs `r`,
since the read of one run uses it as well as the lists.
"""

from typing import Any

from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.rows import Run
from ledgerflow.models.ledger.statements import RUN
from ledgerflow.models.ledger.statuses import RUN_STATUSES
from ledgerflow.models.stores.processes import ALIVE

SERVED_VERSIONS = f"ARRAY(SELECT split_part(jsonb_object_keys(routes), ':', 1) FROM ledgerflow.processes WHERE {ALIVE})"
UNSERVED = f"(r.status IN ('pending', 'running') AND r.version <> ALL ({SERVED_VERSIONS}))"
# With no worker at all, a run keeps its status. If only workers of other versions are alive, it is shown as waiting.
STRANDED = f"({UNSERVED} AND cardinality({SERVED_VERSIONS}) > 0)"
# The arguments of `as_shown`.
COLUMNS = f"""{RUN}, CASE WHEN {UNSERVED} THEN cardinality({SERVED_VERSIONS}) END,
    CASE WHEN r.ended_at IS NULL THEN {set_aside.OF_RUN} END"""


def shown_as(status: str) -> list[str]:
    """One condition for each stored status that can be shown as `status`."""
    stored = {name: f"r.status = ANY (ARRAY['{name}'])" for name in RUN_STATUSES}
    if status == "waiting":
        return [stored[status], *(f"{stored[name]} AND {STRANDED}" for name in ("pending", "running"))]
    return [f"{stored[status]} AND NOT {STRANDED}" if status in ("pending", "running") else stored[status]]


def as_shown(fields: list[Any], other_workers: int | None, set_aside_entry: list[str] | None) -> Run:
    run = Run(*fields)
    if other_workers is not None:
        run.status, run.reason = "waiting" if other_workers else run.status, Reason.NO_COMPATIBLE_WORKER.value
    if set_aside_entry is not None:
        run.reason, run.error = set_aside.CODE, set_aside.as_error(*set_aside_entry)
    return run
