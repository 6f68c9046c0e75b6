"""Lists for people: the nodes of a scope, the inbox, and unknown outcomes."""

from collections.abc import Sequence

from ledgerflow.models.ledger import trails
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statements import NODE
from ledgerflow.models.postgres.core import Query, compiled, param, sa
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
    n, scope = trails.nodes().c, param("scope", sa.Text)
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
