"""The items of a run's fan-outs: where each stands, how many stand so, and why some have failed."""

from collections.abc import Sequence
from typing import Any

from ledgerflow.models.documents import Items
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.graphs.kinds import kinds_where
from ledgerflow.models.ledger.errors import Error
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statuses import LIVE, NodeStatus
from ledgerflow.models.postgres.core import Expression, Query, compiled, json_text, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.caveats import SKIPPED_BY_HAND


def _path(row: Any) -> Expression:
    """`row` has the columns of `nodes`."""
    return sa.case((row.round > 1, sa.func.concat(row.base, "@", row.round)), else_=row.base)


def _item_rows() -> "sa.CTE":
    """One row for each started item of each `each` in `paths`, with the node that says most about it."""
    n = tables.nodes.c
    blocks = sa.func.unnest(param("paths", sa.ARRAY(sa.Text))).table_valued("path").render_derived("blocks")
    each = sa.type_coerce(blocks.c.path, sa.Text)
    index = sa.cast(sa.func.split_part(sa.func.substr(n.base, sa.func.length(each) + 2), "]", 1), sa.Integer)
    ended = (n.parent == each) & n.last
    # A node that was told to stop may succeed all the same. Its item is done only if nothing was to follow.
    cut_short = json_text(n.state, NodeState, "stopping").is_not(None) & (n.spec != sa.all_(param("last_specs")))
    ending = sa.case(
        (~ended, None),
        (n.error.is_not(None) & (n.status != "succeeded"), "failed"),
        ((n.status == "cancelled") | cut_short, "cancelled"),
        else_="succeeded",
    )
    row = (
        sa.select(each.label("each"), index.label("index"), _path(n).label("path"), n.born, n.status, n.error)
        .add_columns(ending.label("ending"), sa.literal_column(SKIPPED_BY_HAND, sa.Boolean).label("skipped"))
        .select_from(blocks.join(tables.nodes, n.run_id == param("run")))
        .where(n.base >= each.concat("["), n.base < each.concat(sa.func.chr(ord("[") + 1)))
        .cte("inside")
    ).c
    how_it_ended = sa.func.max(row.ending).over(partition_by=[row.each, row["index"]])
    tells_of_skip = row.skipped & (how_it_ended == "succeeded")
    is_live, needs_person = row.status.in_(LIVE), row.status.in_(["waiting_human", "unknown"])
    status = sa.case(
        (tells_of_skip, "skipped"), (row.ending.is_not(None), row.ending), (is_live, row.status), else_="running"
    )
    first = [tells_of_skip, row.ending.is_not(None), needs_person, is_live, row.born]
    return (
        sa.select(row.each, row["index"], row.path, row.error, status.label("status"))
        .ext(pg.distinct_on(row.each, row["index"]))
        .order_by(row.each, row["index"], *(one.desc().nulls_last() for one in first))
        .cte("items")
        .prefix_with("MATERIALIZED")
    )


def _about(run_id: str, graph: Graph, paths: Sequence[str]) -> dict[str, Any]:
    last_specs = [spec.id for spec in graph.specs.values() if spec.next is None]
    return {"run": run_id, "paths": list(paths), "last_specs": last_specs}


@compiled
def _select_page(*, filtered: bool) -> Query:
    item = _item_rows().c
    wanted = sa.select(item["index"], item.path, item.error, item.status)
    wanted = wanted.where(item.status == sa.any_(param("statuses"))) if filtered else wanted
    page = wanted.order_by(item["index"]).offset(param("offset")).limit(param("limit")).subquery("page")
    counts = sa.select(item.status, sa.func.count().label("number")).group_by(item.status).subquery("counts")
    return sa.select(
        sa.select(sa.func.json_agg(page.table_valued())).scalar_subquery(),
        sa.select(sa.func.json_object_agg(counts.c.status, counts.c.number)).scalar_subquery(),
    )


def page(db: Database, run_id: str, graph: Graph, path: str, statuses: Sequence[str], offset: int, limit: int) -> Items:
    params = _about(run_id, graph, [path]) | {"statuses": list(statuses), "offset": offset, "limit": limit}
    items, counts = db.query(_select_page(filtered=bool(statuses)), params)[0]
    items, counts = items or [], counts or {}
    total = sum(count for status, count in counts.items() if not statuses or status in statuses)
    next_offset = offset + limit if items and offset + limit < total else None
    return {"items": items, "counts": counts, "next_offset": next_offset}


@compiled
def _select_counts() -> Query:
    item = _item_rows().c
    return sa.select(item.each, item.status, sa.func.count()).group_by(item.each, item.status)


def counts(db: Database, run_id: str, graph: Graph, paths: Sequence[str]) -> dict[tuple[str, NodeStatus], int]:
    """How many items each `each` has in each status."""
    return {(each, status): count for each, status, count in db.query(_select_counts(), _about(run_id, graph, paths))}


def _depth(path: Expression) -> Expression:
    """It grows with the number of items that a path lies in."""
    return sa.func.cardinality(sa.func.string_to_array(path, "]/"))


@compiled
def _select_failures() -> Query:
    n, block = tables.nodes.alias("n").c, tables.nodes.alias("block").c
    blocks = sa.select(_path(block)).where(
        block.run_id == param("run"), block.kind.in_(kinds_where(lambda traits: traits.has_items))
    )
    origin = json_text(n.error, Error, "path")
    # An item that only passes on the failure of an item inside it is left out, or that would count twice.
    is_own = _depth(origin) == _depth(n.base)
    cause = [json_text(n.error, Error, field).label(field) for field in ("node", "code", "type")]
    row = (
        sa.select(sa.func.split_part(n.base, "[", 1).label("each"), *cause, n.error, n.born)
        .where(n.run_id == param("run"), n.last, n.error.is_not(None), n.status != "succeeded")
        .where(n.parent.in_(blocks), is_own)
        .subquery("failed")
    ).c
    group = [row.each, row.node, row.code, row.type]
    count = sa.func.count().over(partition_by=group).label("number")
    firsts = sa.select(row.each, count, row.error, row.born).ext(pg.distinct_on(*group)).order_by(*group, row.born)
    first = firsts.subquery("firsts").c
    largest_first = sa.select(first.each, first.number, first.error).order_by(first.number.desc(), first.born)
    return largest_first.limit(param("limit"))


def failures(db: Database, run_id: str, limit: int) -> list[tuple[str, int, Error]]:
    """For each cause, largest first: the outermost `each`, how many items failed of it, and the first one's error."""
    rows = db.query(_select_failures(), {"run": run_id, "limit": limit})
    return [(each, count, Error.load(error)) for each, count, error in rows]
