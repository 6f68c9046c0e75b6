"""Which runs of a selection a retry or a cancel applies to, as far as their own rows can tell.

A mark is a time in microseconds. A run that failed after it is not retried, and one that began after it not cancelled.
"""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from ledgerflow.models.postgres.core import Query, compiled, param, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.selection import Criteria

Action = Literal["retry", "cancel"]
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_TIME: dict[Action, str] = {"retry": "ended_at", "cancel": "created_at"}


class Group(NamedTuple):
    runs: int
    example: str
    newest: int  # The mark that takes in all of them.


def eligible(criteria: Criteria, action: Action, mark: int) -> Criteria:
    applies = criteria.matching({"status": "failed"}) if action == "retry" else criteria.live()
    return applies.tested(f"r.{_TIME[action]} <= %(mark)s", mark=_EPOCH + mark * _MICROSECOND)


@compiled
def _tally(where: str, action: Action) -> Query:
    r, n = tables.runs.alias("r").c, tables.nodes.c
    time = r[_TIME[action]]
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
    return {
        code: Group(count, example, ((newest or _EPOCH) - _EPOCH) // _MICROSECOND)
        for code, count, example, newest in db.query(_tally(criteria.where, action), params)
    }
