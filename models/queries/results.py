"""Reads the inputs and outputs of many runs, a few megabytes at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from ledgerflow.models.ledger.errors import Error
from ledgerflow.models.ledger.statuses import RunStatus
from ledgerflow.models.ledger.view import INPUT
from ledgerflow.models.postgres.core import Expression, Query, compiled, epoch, json_text, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import selection
from ledgerflow.models.queries.selection import Criteria

RUNS_AT_ONCE, BYTES_AT_ONCE = 1000, 4 * 2**20
_ID_BYTES = 16


class Stored(NamedTuple):
    workflow: str
    version: str
    key: str | None
    status: RunStatus
    reason: str | None
    error: str | None
    created_at: float
    ended_at: float | None
    input: str | None
    output: str | None


Found = tuple[str, int | None, Stored | None]  # A run's id, its row's number in a file, and the run unless it is gone.


def oldest_first(db: Database, criteria: Criteria) -> Iterator[Found]:
    """The runs that match when it begins."""
    pages = [b"".join(UUID(id).bytes for id in reversed(ids)) for ids in selection.ids(db, criteria, RUNS_AT_ONCE)]
    while pages:
        page = pages.pop()
        ids = [str(UUID(bytes=page[at : at + _ID_BYTES])) for at in range(0, len(page), _ID_BYTES)]
        yield from ((id, None, run) for id, run in zip(ids, _read(db, ids), strict=True) if run)


def in_order_of_file(db: Database, criteria: Criteria, batch: str, *, with_deleted: bool) -> Iterator[Found]:
    """One for each row whose run matches, so a run that two rows share comes twice."""
    after = -1
    while rows := db.query(_select_rows(criteria.where), {**criteria.params, "batch": batch, "after": after}):
        after = rows[-1][0]
        wanted = [(id, number) for _, number, id, matches in rows if matches or (matches is None and with_deleted)]
        for (id, number), run in zip(wanted, _read(db, [id for id, _ in wanted]), strict=True):
            if run or with_deleted:
                yield id, number, run


def _read(db: Database, ids: Sequence[str]) -> Iterator[Stored | None]:
    done, most = 0, len(ids)
    while done < len(ids):
        rows = db.query(_select_runs(), {"ids": ",".join(ids[done : done + most])})
        runs = [(id, None if row[0] is None else Stored(*row)) for id, row in zip(ids[done:], rows, strict=False)]
        done, most = done + len(rows), 2 * len(rows)
        shown = _as_listed(db, [id for id, run in runs if run and run.ended_at is None])
        yield from (run and run._replace(**shown[id]) if id in shown else run for id, run in runs)


def _as_listed(db: Database, live: list[str]) -> dict[str, dict[str, Any]]:
    """A live run's row does not say that it is paused, say, or waits for a budget."""
    among = Criteria().tested("r.id = ANY (%(ids)s::uuid[])", ids=live)
    return {
        run.id: {"status": run.status, "reason": run.reason, "error": run.error.message if run.error else None}
        for run in (selection.page(db, among, len(live)) if live else ())
        if run.ended_at is None
    }


@compiled
def _select_rows(where: str) -> Query:
    """The last column is whether the run matches, or null if it is gone."""
    row, r = tables.batch_rows.c, tables.runs.alias("r")
    matches = sa.select(sa.literal_column(f"({where}) IS TRUE")).where(r.c.id == row.run_id).scalar_subquery()
    return (
        sa.select(row.position, row.number, sa.cast(row.run_id, sa.Text), matches)
        .where(row.batch_id == param("batch"), row.position > param("after"))
        .order_by(row.position)
        .limit(RUNS_AT_ONCE)
    )


@compiled
def _select_runs() -> Query:
    """A row for each id in turn, until their payloads add up to `BYTES_AT_ONCE`."""
    r, e = tables.runs.c, tables.events.c
    ids = sa.cast(sa.func.string_to_array(param("ids"), ","), pg.ARRAY(sa.Uuid))
    asked = sa.func.unnest(ids).table_valued("id", with_ordinality="place").render_derived("asked")

    def payload(seq: Any) -> Expression:
        return sa.select(e.payload).where(e.run_id == r.id, e.seq == seq).scalar_subquery()

    columns = (r.workflow, r.version, r.key, r.status, r.reason, json_text(r.error, Error, "message"))
    times, output = (epoch(r.created_at), epoch(r.ended_at)), sa.case((r.status == "completed", payload(r.output)))
    named = zip(Stored._fields, (*columns, *times, payload(INPUT), output), strict=True)
    # The limit keeps this a lookup for each run. A payload's length is known without reading it.
    run = sa.select(*(column.label(name) for name, column in named)).where(r.id == asked.c.id).limit(1).lateral("run")
    size = sum(sa.func.coalesce(sa.func.octet_length(run.c[name]), 0) for name in ("input", "output"))
    before = (sa.func.sum(size).over(order_by=asked.c.place) - size).label("before")
    rows = sa.select(run, asked.c.place, before).outerjoin_from(asked, run, sa.true()).subquery("sized").c
    return sa.select(*(rows[name] for name in Stored._fields)).where(rows.before < BYTES_AT_ONCE).order_by(rows.place)
