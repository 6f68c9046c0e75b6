"""Sums of spend, from the daily sums and the journal together. One statement reads both, so nothing counts twice."""

from collections.abc import Sequence
from datetime import date
from typing import Any, cast

from ledgerflow.models.documents import Spend, SpendGroup, SpendRow, SpendTotal
from ledgerflow.models.postgres.core import Query, compiled, param, sa, tables
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries.scope import Scope, stored_tenants
from ledgerflow.models.stores.spend_journal import GROUPS, MEASURES


def report(
    db: Database,
    scope: Scope,
    by: Sequence[SpendGroup],
    days: tuple[date | None, date | None],
    filters: dict[str, str],
    most: int,
) -> Spend:
    """`days` are the first and the last that count. `filters` has the value that a group's column must have."""
    first, last = days
    values = {name: stored_tenants([value]) if name == "tenant" else [value] for name, value in filters.items()}
    params = {"first": first or date.min, "last": last or date.max, "most": most, **values, **scope.params}
    found = db.query(_select(tuple(by), tuple(filters), scope.sql("s")), params)
    count, width = len(by), len(MEASURES)
    rows = [cast("SpendRow", {**_group(by, row), **_total(row[count : count + width])}) for row in found]
    return {
        "by": list(by),
        "since": first.isoformat() if first else None,
        "until": last.isoformat() if last else None,
        "total": _total(found[0][count + width : -1] if found else [0] * width),
        "groups": found[0][-1] if found else 0,
        "rows": sorted(rows, key=lambda row: row.get("day", "")),
    }


def _group(by: Sequence[str], row: Sequence[Any]) -> dict[str, str | None]:
    return {name: str(value) or None for name, value in zip(by, row, strict=False)}


def _total(sums: Sequence[Any]) -> SpendTotal:
    requests, input_tokens, output_tokens, unpriced = map(int, sums[:-1])
    return {
        "requests": requests,
        "tokens": input_tokens + output_tokens,
        "cost": float(sums[-1]),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "unpriced": unpriced,
    }


@compiled
def _select(by: tuple[str, ...], filters: tuple[str, ...], in_scope: str) -> Query:
    """Each group and its sums, then the sums and the number of all groups."""
    parts = (
        sa.select(*(table.c[name] for name in (*GROUPS, *MEASURES))) for table in (tables.spend, tables.spend_journal)
    )
    s = sa.union_all(*parts).subquery("s").c
    groups, sums = [s[name] for name in by], {name: sa.func.sum(s[name]) for name in MEASURES}
    newest = [s.day.desc()] if "day" in by else []
    dearest = [sums["cost"].desc(), (sums["input_tokens"] + sums["output_tokens"]).desc(), sums["requests"].desc()]
    return (
        sa.select(*groups, *sums.values(), *(sa.func.sum(one).over() for one in sums.values()), sa.func.count().over())
        .where(s.day.between(param("first"), param("last")), sa.text(in_scope))
        .where(*(s[name] == sa.any_(param(name)) for name in filters))
        .group_by(*groups)
        .order_by(*newest, *dearest, *groups)
        .limit(param("most"))
    )
