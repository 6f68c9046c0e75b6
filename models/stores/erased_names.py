"""Spend and shared budgets outlive runs, and name customers. Erasing a run turns the names that it gave into hashes."""

import re
from collections.abc import Iterator
from typing import Any

from ledgerflow.models.graphs.kinds import kinds_where
from ledgerflow.models.postgres.core import Query, compiled, param, sa, tables
from ledgerflow.models.postgres.database import Connection
from ledgerflow.models.stores import spend_journal
from ledgerflow.models.values import payloads

_HASH = re.compile("[0-9a-f]{16}")


def hide(conn: Connection, run_id: str) -> None:
    """Before the run's rows are deleted. The sums stay, and a filter by the name still finds them."""
    for (tenant,) in conn.execute(_select_lone_tenant(), {"run": run_id}).fetchall():
        if not _HASH.fullmatch(tenant):
            spend_journal.rename_tenant(conn, tenant, payloads.short_digest(tenant))
    # Not only the fields that are keys today: an earlier version of the workflow may have had others.
    inputs = conn.execute(_select_inputs(), {"run": run_id})
    names = {name for (text,) in inputs for name in _names_in(payloads.loads(text))}
    for account, key in conn.execute(_lock_accounts(), {"keys": list(names)}).fetchall():
        conn.execute(_update_key(), {"account": account, "key": payloads.short_digest(key)})


def _names_in(data: Any) -> Iterator[str]:
    """What a dotted path can reach, and so nothing in a list."""
    if isinstance(data, dict):
        for value in data.values():
            yield from _names_in(value)
    elif type(data) in (str, int) and 0 < len(name := str(data)) <= payloads.MAX_LABEL and name.isprintable():
        yield name


@compiled
def _select_lone_tenant() -> Query:
    """The run's tenant, unless another run has it too."""
    r, other = tables.runs.alias("r").c, tables.runs.alias("other").c
    is_shared = sa.exists().where(other.tenant == r.tenant, other.tenant != "", other.id != r.id)
    return sa.select(r.tenant).where(r.id == param("run"), r.tenant != "", ~is_shared)


@compiled
def _select_inputs() -> Query:
    """Of the run and of its sub-workflows."""
    n, e = tables.nodes.c, tables.events.c
    is_workflow = n.kind.in_(kinds_where(lambda traits: traits.is_workflow))
    return sa.select(e.payload).where(n.run_id == param("run"), is_workflow, e.run_id == n.run_id, e.seq == n.data)


@compiled
def _lock_accounts() -> Query:
    a = tables.budget_accounts.c
    return sa.select(a.id, a.key).where(a.key == sa.any_(param("keys"))).order_by(a.id).with_for_update()


@compiled
def _update_key() -> Query:
    table = tables.budget_accounts
    return sa.update(table).where(table.c.id == param("account")).values(key=param("key"))
