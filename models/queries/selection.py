"""Which runs a selection holds, as SQL about the runs `r`, and its pages and count.

It is raw SQL, since `ledgerflow runs` reads it. A query in Core takes it as text:

    @compiled
    def _sum_sizes(where: str) -> Query:
        r = tables.runs.alias("r")
        return sa.select(sa.func.sum(r.c.size)).where(sa.text(where))

    db.query(_sum_sizes(criteria.where), criteria.params)
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ledgerflow.common import traces
from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.rows import Run
from ledgerflow.models.ledger.statuses import ENDED_RUN, RUN_STATUSES
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import run_ids, run_status
from ledgerflow.models.queries.fleet import id_at
from ledgerflow.models.queries.scope import Scope, stored_tenants
from ledgerflow.models.values import payloads

_ENDED, _LIVE = "r.ended_at IS NOT NULL", "r.ended_at IS NULL"
# The expression and the predicate of the index `runs_by_trace`. A traceparent holds its trace's id after the version.
_TRACE = "(CASE WHEN r.trace_id ~ '^..-.{32}-.{16}-..' THEN lower(substr(r.trace_id, 4, 32)) ELSE r.trace_id END)"
_FOREIGN_TRACE = "substr(r.trace_id, 20, 12) <> right(r.id::text, 12)"


@dataclass(frozen=True)
class _Way:
    """One way for a run to match a filter, with the index that lists such runs by id."""

    sql: str
    column: str | None = None  # Its index begins with this. With none, it matches few runs.
    listed: tuple[str, str] | None = None  # Or another table `l` lists it: that table, and the condition on it.


def _listed(table: str, row: str) -> _Way:
    return _Way(f"EXISTS (SELECT FROM ledgerflow.{table} l WHERE l.run_id = r.id AND {row})", listed=(table, row))


@dataclass(frozen=True)
class _Condition:
    ways: tuple[_Way, ...]
    breadth: int  # How many runs such a filter tends to match, as a rank. The narrowest leads a page's search.

    @property
    def sql(self) -> str:
        if len(self.ways) > 1 and any(way.listed for way in self.ways):  # With OR, Postgres would test every run.
            found = (
                f"SELECT l.run_id FROM ledgerflow.{way.listed[0]} l WHERE {way.listed[1]}"
                if way.listed
                else f"SELECT r.id FROM ledgerflow.runs r WHERE {way.sql}"
                for way in self.ways
            )
            return f"r.id IN ({' UNION ALL '.join(found)})"
        return f"({' OR '.join(f'({way.sql})' for way in self.ways) or 'false'})"


@dataclass(frozen=True)
class Criteria:
    """The conditions of a selection. The names of its own parameters begin with `where_`."""

    conditions: tuple[_Condition, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def where(self) -> str:
        return " AND ".join(condition.sql for condition in self.conditions) or "true"

    def matching(self, filters: Mapping[str, Any]) -> "Criteria":
        """Narrowed by filters that `filters.checked` has passed."""
        new = _Builder(self)
        for name, value in filters.items():
            getattr(new, name)(payloads.storable(value))
        return new.criteria

    def live(self) -> "Criteria":
        """Narrowed to the runs that have not ended."""
        new = _Builder(self)
        stored = (status for status in RUN_STATUSES if status not in ENDED_RUN)
        new.add(5, *(new.equal("status", status) for status in stored))
        return new.criteria

    def tested(self, sql: str, **params: Any) -> "Criteria":
        """Narrowed by any condition on the runs `r`. It never leads a page's search."""
        return Criteria((*self.conditions, _Condition((_Way(sql),), 12)), {**self.params, **params})

    @classmethod
    def within(cls, scope: Scope) -> "Criteria":
        """All the runs that a caller may reach."""
        new = _Builder(cls(params=scope.params))
        if not scope.is_everything:
            new.add(12, _Way(scope.sql("r")))
        # The scope says these too. Said so, they can lead a page's search.
        if scope.workflows is not None:
            new.add(9, *(new.equal("workflow", name) for name in scope.workflows))
        if scope.tenants is not None:
            new.tenant(*scope.tenants)
        if scope.started_by:
            new.add(6, _listed("events", "l.seq = 1 AND l.data->>'by' = %(scope_started_by)s"))
        return new.criteria


class _Builder:
    """A method for each filter."""

    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria

    def add(self, breadth: int, *ways: _Way) -> None:
        self.criteria = replace(self.criteria, conditions=(*self.criteria.conditions, _Condition(ways, breadth)))

    def param(self, value: Any) -> str:
        name = f"where_{len(self.criteria.params)}"
        self.criteria = replace(self.criteria, params={**self.criteria.params, name: value})
        return f"%({name})s"

    def equal(self, column: str, value: str, also: str = "true") -> _Way:
        # With `=` for `= ANY`, Postgres would drop the ordering by this column, which makes it use the column's index.
        return _Way(f"r.{column} = ANY ({self.param([value])}) AND {also}", f"r.{column}")

    def workflow(self, name: str) -> None:
        self.add(8, self.equal("workflow", name))

    def status(self, status: str) -> None:
        ways = (_Way(sql, "r.status") for sql in run_status.shown_as(status))
        self.add(10 if status == "completed" else 5, *ways)

    def reason(self, code: str) -> None:
        ways = [self.equal("reason", code, "r.reason IS NOT NULL")]
        if code == Reason.NO_COMPATIBLE_WORKER:
            ways.append(_Way(run_status.UNSERVED))
        elif code == Reason.SET_ASIDE:
            listed = "r.id = ANY (ARRAY(SELECT run_id FROM ledgerflow.set_aside))"
            ways = [_Way(f"{listed} AND {_LIVE} AND {set_aside.OF_RUN} IS NOT NULL")]
        self.add(2, *ways)

    def node(self, name: str) -> None:
        self.add(3, self.equal("failed_node", name, "r.failed_node IS NOT NULL"))

    def key(self, key: str) -> None:
        self.add(0, self._key(key))

    def tenant(self, *names: str) -> None:
        stored = stored_tenants(names)
        self.add(6, *(self.equal("tenant", one, "r.tenant <> ''") for one in stored))

    def labels(self, given: Mapping[str, str]) -> None:
        for name, value in given.items():
            self.add(4, self._label(name, value))

    def trace_id(self, text: str) -> None:
        self.add(0, *self._trace(text))

    def batch(self, id: str) -> None:
        self.add(1, *self._batch(id))

    def version(self, version: str) -> None:
        self.add(7, self.equal("version", version, _LIVE), self.equal("version", version, _ENDED))

    def since(self, time: Any) -> None:
        self.add(11, _Way(f"r.id >= {self.param(id_at(time.timestamp()))}::uuid"))

    def until(self, time: Any) -> None:
        self.add(11, _Way(f"r.id < {self.param(id_at(time.timestamp()))}::uuid"))

    def search(self, text: str) -> None:
        text = text.strip()
        ways = [self._key(text), *self._trace(text), self._label(None, text), *self._batch(text)]
        name, _, value = text.partition("=")
        if name and value and not name.startswith("@"):
            ways.append(self._label(name.strip(), value.strip()))
        if id := run_ids.whole(text):
            ways.append(_Way(f"r.id = {self.param(id)}::uuid"))
        elif short := run_ids.short(text):
            ways += map(_Way, run_ids.ending_with(self.param(short)))
        self.add(0, *ways)

    def _key(self, key: str) -> _Way:
        return _Way(f"r.key = {self.param(key)}", "r.key")

    def _label(self, name: str | None, value: str) -> _Way:
        named = "NOT starts_with(l.name, '@')" if name is None else f"l.name = {self.param(name)}"
        return _listed("labels", f"l.value = {self.param(value)} AND {named}")

    def _batch(self, text: str) -> Iterator[_Way]:
        if id := run_ids.whole(text):
            yield _listed("batch_rows", f"l.batch_id = {self.param(id)}::uuid")
        elif short := run_ids.short(text):
            digits = self.param(short)
            batch = f"SELECT id FROM ledgerflow.batches WHERE right(id::text, length({digits})) = {digits}"
            # Of several batches with this short id, none is taken.
            only = f"(SELECT min(id::text)::uuid FROM ({batch}) b HAVING count(*) = 1)"
            yield _listed("batch_rows", f"l.batch_id = {only}")

    def _trace(self, text: str) -> Iterator[_Way]:
        trace = traces.trace_id(text)
        yield _Way(f"{_TRACE} = ANY ({self.param([trace])}) AND {_FOREIGN_TRACE}", _TRACE)
        if run := run_ids.whole(traces.run_of(trace)):  # The index leaves out a run that began its own trace.
            yield _Way(f"r.id = {self.param(run)}::uuid AND r.trace_id = {self.param(trace)}")


def page(db: Database, criteria: Criteria, limit: int, before: str | None = None) -> list[Run]:
    """The newest runs that match, as people are shown them."""
    sql = _select_newest(criteria, run_status.COLUMNS, limit, before)
    return [run_status.as_shown(*row) for row in db.query(sql, {**criteria.params, "before": before})]


def ids(db: Database, criteria: Criteria, at_once: int, before: str | None = None) -> Iterator[list[str]]:
    """The id of each run that matches, once, newest first, in lists. Runs may change or go in between."""
    while True:
        sql = _select_newest(criteria, "r.id::text AS text", at_once, before)
        if found := [id for (id,) in db.query(sql, {**criteria.params, "before": before})]:
            yield found
        if len(found) < at_once:
            return
        before = found[-1]


def count(db: Database, criteria: Criteria) -> int:
    return int(db.query(f"SELECT count(*) FROM ledgerflow.runs r WHERE {criteria.where}", criteria.params)[0][0])


def _select_newest(criteria: Criteria, columns: str, limit: int, before: str | None) -> str:
    """Walks the index of the narrowest filter, and tests the others on what it finds.

    Left to itself, Postgres walks all runs from the newest down, which takes seconds if those that match are old. The
    limit is a constant, since Postgres plans for a tenth of the table if it cannot see it.
    """
    leader, *others = sorted(criteria.conditions, key=lambda one: one.breadth) or [_Condition((_Way("true"),), 0)]
    rest = " AND ".join([*(condition.sql for condition in others), "true"])
    branches = [f"({_walk(way, rest, before)} LIMIT {limit:d})" for way in leader.ways or [_Way("false")]]
    newest = f"SELECT DISTINCT id FROM ({' UNION ALL '.join(branches)}) found ORDER BY id DESC LIMIT {limit:d}"
    return f"SELECT {columns} FROM ledgerflow.runs r WHERE r.id = ANY (ARRAY({newest})) ORDER BY r.id DESC"


def _walk(way: _Way, rest: str, before: str | None) -> str:
    id = "l.run_id" if way.listed else "r.id"
    rest += f" AND {id} < %(before)s::uuid" if before else ""
    if way.listed:  # OFFSET keeps Postgres from turning the join around.
        run = "LATERAL (SELECT * FROM ledgerflow.runs WHERE id = l.run_id OFFSET 0) r"
        table, row = way.listed
        return f"SELECT DISTINCT {id} AS id FROM ledgerflow.{table} l, {run} WHERE {row} AND {rest} ORDER BY 1 DESC"
    order = f"{way.column} DESC, {id} DESC" if way.column else f"{id} DESC"
    return f"SELECT {id} FROM ledgerflow.runs r WHERE {way.sql} AND {rest} ORDER BY {order}"
