"""Which runs of a selection a retry or a cancel applies to, as far as their own rows can tell.

A mark is a time in microseconds. A run that came to match after it was not counted, and so is left alone.
"""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from ledgerflow.models.ledger import set_aside
from ledgerflow.models.postgres.core import Query, compiled, param, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import run_status
from ledgerflow.models.queries.selection import Criteria
from ledgerflow.models.stores import processes

Action = Literal["retry", "cancel"]
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
# For each filter that a live run can come to match, the latest time at which it may have done so.
_LAST_TURN = """(SELECT e.at FROM ledgerflow.events e
    WHERE e.run_id = r.id AND starts_with(e.type, 'run.') ORDER BY e.seq DESC LIMIT 1)"""
_LAST_WORKER_WENT = f"""CASE WHEN {run_status.UNSERVED} THEN (SELECT max({processes.GONE_AT}) FROM ledgerflow.processes
    WHERE strpos(routes::text, r.version) > 0) END"""
_PAUSED_AT = "(SELECT p.at FROM ledgerflow.pauses p WHERE p.workflow = r.workflow)"
_SET_ASIDE_AT = f"""(SELECT max(a.retry_at) - interval '{set_aside.RETRY_SECONDS} s' FROM ledgerflow.set_aside a
    WHERE a.run_id = r.id)"""
_MATCHES_SINCE = {
    "status": f"greatest({_LAST_TURN}, {_LAST_WORKER_WENT})",
    "version": _LAST_TURN,
    "reason": f"greatest(r.updated_at, {_PAUSED_AT}, {_SET_ASIDE_AT}, {_LAST_WORKER_WENT})",
}


class Group(NamedTuple):
    runs: int
    example: str
    newest: int  # The mark that takes in all of them.


def _matches_since(criteria: Criteria, action: Action) -> str:
    """SQL: the time that is compared with the mark."""
    if action == "retry":
        return "r.ended_at"
    times = dict.fromkeys(time for name, time in _MATCHES_SINCE.items() if name in criteria.filtered_by)
    return f"CASE WHEN r.ended_at IS NULL THEN greatest({', '.join(['r.created_at', *times])}) END"


def eligible(criteria: Criteria, action: Action, mark: int) -> Criteria:
    applies = criteria.matching({"status": "failed"}) if action == "retry" else criteria.live()
    return applies.tested(f"{_matches_since(criteria, action)} <= %(mark)s", mark=_EPOCH + mark * _MICROSECOND)


@compiled
def _tally(where: str, action: Action, matches_since: str) -> Query:
    r, n = tables.runs.alias("r").c, tables.nodes.c
    time = sa.literal_column(matches_since, sa.DateTime(timezone=True))
    current = sa.case((time > param("mark", sa.DateTime(timezone=True)), "changed"), else_="eligible")
    if action == "retry":
        is_unknown = (r.human > 0) & r.id.in_(sa.select(n.run_id).where(n.status == "unknown"))
        code = sa.case((r.status == "failed", current), (is_unknown, "unknown_outcome"), else_="not_failed")
    else:
        code = sa.case((r.ended_at.is_(None), current), else_="ended")
    # The smallest of arrays, since Postgres has no min of uuids, and making text of each would take longer.
    example = sa.literal_column("(min(ARRAY[r.id]))[1]::text", sa.Text)
    found = sa.select(code.label("code"), sa.func.count(), example, sa.func.max(time)).where(sa.text(where))
    return found.group_by(sa.text("1"))


def tally(db: Database, criteria: Criteria, action: Action, mark: int | None) -> dict[str, Group]:
    """The selection's runs by why the action leaves them, or else as "eligible"."""
    params = {**criteria.params, "mark": None if mark is None else _EPOCH + mark * _MICROSECOND}
    query = _tally(criteria.where, action, _matches_since(criteria, action))
    return {
        code: Group(count, example, ((newest or _EPOCH) - _EPOCH) // _MICROSECOND)
        for code, count, example, newest in db.query(query, params)
    }
