"""The files that were started: which run each of their rows got."""

from collections.abc import Sequence

from ledgerflow.common.errors import NotFound
from ledgerflow.models.documents import base
from ledgerflow.models.documents.results import BatchProgress, BatchSummary
from ledgerflow.models.postgres.core import Expression, Query, compiled, epoch, id_text, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import run_ids
from ledgerflow.models.queries.scope import Scope


def add(db: Database, batch: BatchSummary, fields: str, rows: Sequence[tuple[int, str]]) -> None:
    """`fields` is JSON. Each row is its number in the file and its run's id."""
    numbers, runs = (",".join(map(str, column)) for column in zip(*rows, strict=True))
    with db.transaction() as conn:
        conn.execute(_insert(), {**batch, "fields": fields, "numbers": numbers, "runs": runs})


def latest(db: Database, scope: Scope, workflow: str | None, limit: int) -> list[BatchSummary]:
    sql = _select(None if workflow is None else "workflow", _limits(scope))
    return [_summary(*row) for row in db.query(sql, {**scope.params, "value": workflow, "most": limit})]


def whole_id(db: Database, given: str) -> str | None:
    """From a whole id or a short one. None if it is neither, or if several batches end so."""
    digits = run_ids.short(given)
    found = db.query(_select_ending(), {"digits": digits}) if digits else []
    return found[0][0] if len(found) == 1 else run_ids.whole(given)


def get(db: Database, scope: Scope, given: str) -> BatchProgress:
    id = whole_id(db, given)
    for row in db.query(_select("id", _limits(scope)), {**scope.params, "value": id, "most": 1}):
        return {**_summary(*row), "statuses": dict(db.query(_count_statuses(), {"batch": id}))}
    raise NotFound(f"There is no batch {given[:60]!r}. `ledgerflow batches` lists them.")


def layout(db: Database, id: str) -> tuple[str, list[str]]:
    """Its workflow, and the input's field for each of the file's columns."""
    return next(iter(db.query(_select_layout(), {"batch": id})), ("", []))


def prune(db: Database, before: float) -> None:
    """Delete those that are older and have no run left."""
    db.query(_delete_empty(), {"cutoff": before})


def _summary(id: str, workflow: str, name: str, by: str, at: float, rows: int, started: int) -> BatchSummary:
    return BatchSummary(
        id=id, workflow=workflow, name=name, by=by, created_at=base.time(at), rows=rows, started=started
    )


def _limits(scope: Scope) -> str | None:
    return None if scope.is_everything else scope.sql("r")


def _has_run(condition: str = "true") -> Expression:
    r, row = tables.runs.alias("r"), tables.batch_rows.c
    return sa.exists().where(row.batch_id == tables.batches.c.id, r.c.id == row.run_id, sa.text(condition))


@compiled
def _insert() -> Query:
    names = {"id": "id", "workflow": "workflow", "name": "name", "started_by": "by", "size": "rows"}
    values = {column: param(name) for column, name in (names | {"started": "started", "fields": "fields"}).items()}
    batch = sa.insert(tables.batches).values(**values, created_at=param("created_at")).cte("batch")
    numbers, runs = (sa.func.string_to_array(param(name), ",") for name in ("numbers", "runs"))
    lists = sa.cast(numbers, pg.ARRAY(sa.Integer)), sa.cast(runs, pg.ARRAY(sa.Uuid))
    listed = sa.func.unnest(*lists).table_valued("number", "run_id", with_ordinality="position").render_derived("one")
    rows = sa.select(param("id", sa.Uuid), listed)
    return sa.insert(tables.batch_rows).from_select(["batch_id", "number", "run_id", "position"], rows).add_cte(batch)


@compiled
def _select(by: str | None, limits: str | None) -> Query:
    """A caller who may see only some runs sees a batch if all of its runs are among those."""
    b = tables.batches.c
    query = sa.select(id_text(b.id), b.workflow, b.name, b.started_by, epoch(b.created_at), b.size, b.started)
    if by:
        query = query.where(b[by] == param("value"))
    if limits:
        query = query.where(_has_run(), ~_has_run(f"({limits}) IS NOT TRUE"))
    return query.order_by(b.id.desc()).limit(param("most"))


@compiled
def _select_ending() -> Query:
    id, digits = sa.cast(tables.batches.c.id, sa.Text), param("digits", sa.Text)
    return sa.select(id).where(sa.func.right(id, sa.func.length(digits)) == digits).limit(2)


@compiled
def _count_statuses() -> Query:
    row, r = tables.batch_rows.c, tables.runs.c
    status = sa.func.coalesce(sa.select(r.status).where(r.id == row.run_id).scalar_subquery(), "deleted")
    rows = sa.select(status.label("status")).where(row.batch_id == param("batch")).subquery("one").c
    return sa.select(rows.status, sa.func.count()).group_by(rows.status)


@compiled
def _select_layout() -> Query:
    b = tables.batches.c
    return sa.select(b.workflow, b.fields).where(b.id == param("batch"))


@compiled
def _delete_empty() -> Query:
    b = tables.batches.c
    is_old = b.created_at < sa.func.to_timestamp(param("cutoff"))
    gone = sa.delete(tables.batches).where(is_old, ~_has_run()).returning(b.id).cte("gone")
    return sa.delete(tables.batch_rows).where(tables.batch_rows.c.batch_id.in_(sa.select(gone.c.id)))
