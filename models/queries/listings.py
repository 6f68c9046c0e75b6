"""Lists for people: the items of an `each`, the inbox, and unknown outcomes."""

from collections.abc import Sequence

from ledgerflow.models.documents import Items
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statements import NODE
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.postgres.core import Query, compiled, param, pg, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import reads
from ledgerflow.models.queries.fleet import FAILED_UNSETTLED
from ledgerflow.models.queries.scope import EVERYTHING, Scope
from ledgerflow.models.record import json_key

_LAST_CHARACTER = 0x10FFFF
_APPROVERS = f"n.state->'{json_key(NodeState, 'approvers')}'"
_HAS_VOTED = f"coalesce((n.state->'{json_key(NodeState, 'votes')}')::jsonb ? %(name)s, false)"
# The order of the index `nodes_inbox`.
_BY_DEADLINE = f"(n.state->>'{json_key(NodeState, 'deadline')}')::double precision, n.run_id, n.born"


@compiled
def _select_in_scope() -> Query:
    n, scope = tables.nodes.alias("n").c, param("scope", sa.Text)
    rest_of_path = sa.func.substr(n.base, sa.func.length(scope) + 1)
    return (
        sa.select(sa.text(NODE))
        .where(n.run_id == param("run"), n.base > scope, n.base < scope.concat(sa.func.chr(_LAST_CHARACTER)))
        .where(sa.func.strpos(rest_of_path, "]/") == 0)
        .order_by(n.born)
    )


def in_scope(db: Database, run_id: str, scope: str) -> list[Node]:
    """The rows whose path starts with `scope`, except those in a deeper item."""
    return [Node(*fields) for (fields,) in db.query(_select_in_scope(), {"run": run_id, "scope": scope})]


def _item_rows() -> "sa.CTE":
    """One row for each item: that which ended it, or else one that needs a person, or else its newest."""
    n, each = tables.nodes.c, param("path", sa.Text)
    index = sa.cast(sa.func.split_part(sa.func.substr(n.base, sa.func.length(each) + 2), "]", 1), sa.Integer)
    ended_item = (n.parent == each) & n.last
    row = (
        sa.select(index.label("index"), n.base, n.round, n.born, n.status, n.error, ended_item.label("ended"))
        .where(n.run_id == param("run"), n.base >= each.concat("["), n.base < each.concat(sa.func.chr(ord("[") + 1)))
        .cte("inside")
    ).c
    path = sa.case((row.round > 1, sa.func.concat(row.base, "@", row.round)), else_=row.base)
    is_live, needs_person = row.status.in_(LIVE), row.status.in_(["waiting_human", "unknown"])
    status = sa.case(
        (~row.ended, sa.case((is_live, row.status), else_="running")),
        (row.error.is_not(None) & (row.status != "succeeded"), "failed"),
        (row.status == "cancelled", row.status),
        else_="succeeded",
    )
    return (
        sa.select(row["index"], path.label("path"), row.error, status.label("status"))
        .ext(pg.distinct_on(row["index"]))
        .order_by(row["index"], row.ended.desc(), needs_person.desc(), is_live.desc(), row.born.desc())
        .cte("items")
        .prefix_with("MATERIALIZED")
    )


@compiled
def _select_items(*, filtered: bool) -> Query:
    rows = _item_rows()
    wanted = sa.select(rows).where(rows.c.status == sa.any_(param("statuses"))) if filtered else sa.select(rows)
    page = wanted.order_by(rows.c["index"]).offset(param("offset")).limit(param("limit")).subquery("page")
    counts = sa.select(rows.c.status, sa.func.count().label("number")).group_by(rows.c.status).subquery("counts")
    return sa.select(
        sa.select(sa.func.json_agg(page.table_valued())).scalar_subquery(),
        sa.select(sa.func.json_object_agg(counts.c.status, counts.c.number)).scalar_subquery(),
    )


def items(db: Database, run_id: str, path: str, statuses: Sequence[str], offset: int, limit: int) -> Items:
    params = {"run": run_id, "path": path, "statuses": list(statuses), "offset": offset, "limit": limit}
    page, counts = db.query(_select_items(filtered=bool(statuses)), params)[0]
    page, counts = page or [], counts or {}
    total = sum(count for status, count in counts.items() if not statuses or status in statuses)
    return {"items": page, "counts": counts, "next_offset": offset + limit if page and offset + limit < total else None}


def inbox(
    db: Database, limit: int, who: Sequence[str] | None, scope: Scope = EVERYTHING
) -> list[tuple[Node, str, str, str | None]]:
    """The open approvals and questions of all runs, by deadline, each with its workflow, version and subject.

    `who` is a person's name and then their groups. It keeps those that are open to one of these, and puts last those
    that the person has approved already.
    """
    allowed = "true" if who is None else f"(json_typeof({_APPROVERS}) = 'null' OR ({_APPROVERS})::jsonb ?| %(who)s)"
    where = f"{allowed} AND {scope.sql_by_id('n.run_id')}"
    params = {"limit": limit, "who": list(who or ()), "name": who[0] if who else None, **scope.params}
    if who is None:
        return reads.open_approvals(db, where, _BY_DEADLINE, params)
    found = reads.open_approvals(db, f"{where} AND NOT {_HAS_VOTED}", _BY_DEADLINE, params)
    if room := limit - len(found):
        listed = {(row.run_id, row.path) for row, *_ in found}  # They may have voted between the two queries.
        voted = reads.open_approvals(db, f"{where} AND {_HAS_VOTED}", _BY_DEADLINE, params | {"limit": room})
        found += [one for one in voted if (one[0].run_id, one[0].path) not in listed]
    return found


def unknown_outcomes(db: Database, limit: int, scope: Scope = EVERYTHING) -> list[tuple[Node, str]]:
    """Actions that wait for `resolve`, then those that failed but may have taken effect, each with its workflow."""
    in_reach = scope.sql_by_id("nodes.run_id")
    sql = f"""SELECT {NODE}, (SELECT workflow FROM ledgerflow.runs WHERE id = n.run_id) FROM (
        (SELECT * FROM ledgerflow.nodes WHERE status = 'unknown' AND {in_reach} LIMIT %(limit)s) UNION ALL
        (SELECT * FROM ledgerflow.nodes WHERE {FAILED_UNSETTLED} AND {in_reach} LIMIT %(limit)s)) n LIMIT %(limit)s"""
    return [(Node(*fields), workflow) for fields, workflow in db.query(sql, {"limit": limit, **scope.params})]
