"""Lets a transition see whether an action's result was set aside."""

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.postgres.core import Query, compiled, param, sa, tables


@compiled
def _select_kept() -> Query:
    a = tables.set_aside.c
    its_attempt = (a[name] == param(name) for name in ("run_id", "base", "round", "ticket"))
    return sa.select(a.ticket).where(*its_attempt, a.result.is_not(None))


def exists(view: RunView, node: Node) -> bool:
    """Whether the row's current attempt has finished, and its result waits to be recorded."""
    view.reads += 1
    attempt = {"run_id": node.run_id, "base": node.base, "round": node.round, "ticket": node.ticket}
    return view.conn.execute(_select_kept(), attempt).fetchone() is not None
