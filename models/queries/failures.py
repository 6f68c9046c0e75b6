"""Failed runs, grouped by what they have in common."""

from dataclasses import dataclass
from typing import NamedTuple

from ledgerflow.models.documents.base import Time, time
from ledgerflow.models.ledger.errors import Error, Reason
from ledgerflow.models.postgres.core import Query, compiled, epoch, param, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.fleet import id_at
from ledgerflow.models.queries.selection import Criteria

HOUR, DAY = 3600, 86400
# A surge is at least this many failures, at this many times their share of the workflow's runs in the week before.
MIN_FAILURES, FACTOR, BASELINE = 10, 3, 7 * DAY
MIN_HISTORY, SHARE_WITHOUT_HISTORY = 100, 0.05
SHARE_THAT_IS_NEVER_USUAL = 0.5  # Or a long outage would become its own baseline.


@dataclass(frozen=True)
class Cause:
    """The failed runs of one `workflow` that stopped at the same `node` for the same `reason`.

    `example` is the id of the newest, and `message` is its error. They failed from `first_at` to `last_at`.
    """

    workflow: str
    node: str | None
    reason: str | None
    count: int
    example: str
    message: str
    first_at: Time
    last_at: Time


class Recent(NamedTuple):
    workflow: str
    node: str | None
    reason: str | None
    failures: int
    first_at: float
    is_surge: bool


@compiled
def _select_causes(where: str) -> Query:
    runs, example = tables.runs.alias("r"), tables.runs.alias("example")
    r = runs.c
    group, number = (r.workflow, r.failed_node, r.reason), sa.func.count().label("number")
    newest = sa.func.max(sa.collate(sa.cast(r.id, sa.Text), "C")).label("newest")  # Postgres has no max of uuids.
    times = epoch(sa.func.min(r.ended_at)).label("first"), epoch(sa.func.max(r.ended_at)).label("last")
    found = (
        sa.select(*group, number, newest, *times)
        .where(r.status == "failed", sa.text(where))
        .group_by(*group)
        .order_by(number.desc(), *group)
        .limit(param("limit"))
        .subquery("causes")
    )
    error = sa.select(example.c.error).where(example.c.id == sa.cast(found.c.newest, sa.Uuid)).scalar_subquery()
    return sa.select(found, error).order_by(found.c.number.desc(), *(found.c[column.name] for column in group))


def causes(db: Database, criteria: Criteria, limit: int) -> list[Cause]:
    rows = db.query(_select_causes(criteria.where), {**criteria.params, "limit": limit})
    return [
        Cause(workflow, node, reason, count, example, Error.load(error).message, time(first), time(last))
        for workflow, node, reason, count, example, first, last, error in rows
    ]


@compiled
def _count_failures() -> Query:
    r, count = tables.runs.c, sa.func.count
    group, is_recent = (r.workflow, r.failed_node, r.reason), r.ended_at >= sa.func.to_timestamp(param("start"))
    recent = count().filter(is_recent)
    return (
        sa.select(*group, recent, count().filter(~is_recent), epoch(sa.func.min(r.ended_at).filter(is_recent)))
        .where(r.status == "failed", r.ended_at >= sa.func.to_timestamp(param("start") - BASELINE))
        .group_by(*group)
        .having(recent > 0)
        .order_by(recent.desc(), *group)
    )


@compiled
def _count_starts() -> Query:
    r, count = tables.runs.c, sa.func.count
    is_recent = r.id >= param("start", sa.Uuid)
    counts = sa.select(count().filter(is_recent), count().filter(~is_recent))
    return counts.where(r.workflow == param("workflow"), r.id >= param("baseline", sa.Uuid))


def recent(db: Database, seconds: float) -> list[Recent]:
    """The causes of the runs that failed in the last `seconds` and are failed still, largest first."""
    start = db.now() - seconds
    found, starts = [], {}
    for workflow, node, reason, now, before, first_at in db.query(_count_failures(), {"start": start}):
        is_surge = now >= MIN_FAILURES and reason != Reason.REJECTED  # A person's no is not a fault.
        if is_surge:
            if workflow not in starts:
                params = {"workflow": workflow, "start": id_at(start), "baseline": id_at(start - BASELINE)}
                starts[workflow] = db.query(_count_starts(), params)[0]
            is_surge = _is_unusual(now, before, *starts[workflow])
        found.append(Recent(workflow, node, reason, now, first_at, is_surge))
    return found


def _is_unusual(failed_now: int, failed_before: int, started_now: int, started_before: int) -> bool:
    usual = FACTOR * failed_before / started_before if started_before >= MIN_HISTORY else SHARE_WITHOUT_HISTORY
    return failed_now >= min(usual, SHARE_THAT_IS_NEVER_USUAL) * started_now
