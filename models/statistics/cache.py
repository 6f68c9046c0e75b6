"""Keeps the summaries of whole spans, so that a run is counted once and not for every reader.

Nothing tells the cache that a run has changed, so runs pay nothing for it. A reader works out each span's checksum
from the `runs` table, and takes a stored summary only if it has the same. Otherwise it looks at the span's parts, and
counts again just those that differ. So the figures are right after a retry, a prune, or a start that commits late.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence

import psycopg

from ledgerflow.models.postgres.core import Query, compiled, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.statistics import spans
from ledgerflow.models.statistics.counting import Runs, Weight, bounds, ids, uuid
from ledgerflow.models.statistics.spans import Span
from ledgerflow.models.statistics.summary import Summary

LEAST_ROWS = 100  # A span with fewer node rows is quicker to count than to keep.
MOST_ROWS = 5000  # One with more is made from its parts, so that a change to one run costs no more than this.
ROWS_AT_ONCE = 20_000
LARGE_TENANT_ROWS = 20_000  # A smaller tenant's runs are quick enough to count when someone asks.
ALL_IDS = (0, 2**128 - 1)


def summaries(runs: Runs, wanted: Sequence[Span], rest: Callable[[], object] = lambda: None) -> list[Summary]:
    """One for each span. `rest` is called after each piece of work."""
    weights = dict(zip(wanted, runs.weigh(wanted), strict=True))
    found = {span: Summary() for span, weight in weights.items() if not weight.checksum}
    found |= _stored(runs, {span: weight for span, weight in weights.items() if _is_kept(span, weight)})
    rest()
    missing = [span for span in wanted if span not in found]
    heavy = {span for span in missing if weights[span].rows > MOST_ROWS and span.can_divide}
    for group in _groups([span for span in missing if span not in heavy], weights):
        found |= zip(group, runs.count(group), strict=True)
        _store(runs, {span: found[span] for span in group if _is_kept(span, weights[span])})
        rest()
    for span in sorted(heavy):
        found[span] = Summary.of(summaries(runs, span.parts(), rest))
        _store(runs, {span: found[span]} if span.is_whole else {})
    return [found[span] for span in wanted]


def refresh(db: Database, since: float, rest: Callable[[], object]) -> None:
    """Summarise the runs that began after `since`, for each workflow and each of its large tenants."""
    for (workflow,) in db.query(_select_workflows()):
        runs, low = Runs(db, workflow), spans.first_id(int(since * 1000))
        oldest, newest = (runs.edge(*ALL_IDS, newest=newest) for newest in (False, True))
        db.query(_delete_before(), {"workflow": workflow, "id": uuid(oldest or ALL_IDS[1])})
        if oldest is None or newest is None or newest < low:
            continue
        low, high = spans.around(max(low, oldest), newest, spans.DAY)
        wanted = [part for week in spans.cut(low, high, spans.WEEK) for part in week.whole_parts()]
        summaries(runs, wanted, rest)
        for (tenant,) in db.query(_select_large_tenants(), {"workflow": workflow, "low": uuid(low)}):
            summaries(Runs(db, workflow, "r.tenant = %(tenant)s AND r.tenant <> ''", {"tenant": tenant}), wanted, rest)


def _is_kept(span: Span, weight: Weight) -> bool:
    return span.is_whole and weight.rows >= LEAST_ROWS


def _groups(wanted: Sequence[Span], weights: dict[Span, Weight]) -> Iterator[list[Span]]:
    group, rows = [], 0
    for span in wanted:
        group.append(span)
        if (rows := rows + weights[span].rows) >= ROWS_AT_ONCE:
            yield group
            group, rows = [], 0
    if group:
        yield group


def _stored(runs: Runs, weights: dict[Span, Weight]) -> dict[Span, Summary]:
    """A checksum stands for a set of runs, so it does not matter by which filters they were found before."""
    wanted, checksums = list(weights), [weight.checksum for weight in weights.values()]
    params = {"workflow": runs.workflow, **bounds(wanted), "checksums": list(map(str, checksums))}
    found = runs.db.query(_select_stored(), params) if wanted else []
    return {wanted[place - 1]: Summary.loads(text, checksums[place - 1]) for place, text in found}


def _store(runs: Runs, made: dict[Span, Summary]) -> None:
    if not made:
        return
    params = {
        "workflow": runs.workflow,
        "subset": hashlib.sha256(repr((runs.where, runs.params)).encode()).hexdigest()[:16],
        **bounds(list(made)),
        "checksums": [str(summary.checksum) for summary in made.values()],
        "summaries": [summary.dumps() for summary in made.values()],
    }
    # Someone who may only read the ledger still gets the figures.
    with contextlib.suppress(psycopg.errors.InsufficientPrivilege):
        runs.db.query(_upsert(), params)


@compiled
def _select_stored() -> Query:
    s = tables.run_summaries.c
    listed = sa.func.unnest(ids("lows"), ids("highs"), param("checksums", pg.ARRAY(sa.Numeric)))
    span = listed.table_valued("low", "high", "checksum", with_ordinality="place").render_derived("span")
    same = (s[name] == span.c[name] for name in ("low", "high", "checksum"))
    stored = sa.select(s.summary).where(s.workflow == param("workflow"), *same).limit(1).lateral("stored")
    return sa.select(span.c.place, stored).join_from(span, stored, sa.true())


@compiled
def _upsert() -> Query:
    lists = ids("lows"), ids("highs"), param("checksums", pg.ARRAY(sa.Numeric)), param("summaries", pg.ARRAY(sa.Text))
    names = ("low", "high", "checksum", "summary")
    rows = sa.select(
        param("workflow"), param("subset"), sa.func.unnest(*lists).table_valued(*names).render_derived("made")
    )
    insert = pg.insert(tables.run_summaries).from_select(["workflow", "subset", *names], rows)
    changes = {name: insert.excluded[name] for name in ("checksum", "summary")}
    return insert.on_conflict_do_update(constraint=tables.run_summaries.primary_key, set_=changes)


@compiled
def _select_workflows() -> Query:
    return sa.select(tables.workflows.c.name)


@compiled
def _delete_before() -> Query:
    s = tables.run_summaries.c
    return sa.delete(tables.run_summaries).where(s.workflow == param("workflow"), s.high <= param("id", sa.Uuid))


@compiled
def _select_large_tenants() -> Query:
    r = tables.runs.c
    named = (r.workflow == param("workflow"), r.id >= param("low", sa.Uuid), r.tenant != "")
    return sa.select(r.tenant).where(*named).group_by(r.tenant).having(sa.func.sum(r.size) >= LARGE_TENANT_ROWS)
