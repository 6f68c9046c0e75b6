"""What the documents of approvals and questions need beyond their own rows. Raw SQL, as `ledgerflow inbox` runs it."""

from collections.abc import Collection, Sequence

from ledgerflow.models.ledger.events import Event
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.statements import NODE, SELECT_NODES
from ledgerflow.models.postgres.database import Database


def previous_rounds(db: Database, rows: Sequence[Node]) -> dict[tuple[str, str], Node]:
    """The row one round before each of these that has one, by the run and path of the later one."""
    if not (later := [row for row in rows if row.round > 1]):
        return {}
    found = db.query(
        f"""SELECT {NODE} FROM unnest(%s::uuid[], %s::text[], %s::integer[]) AS later (run_id, base, round)
            JOIN ledgerflow.nodes n ON (n.run_id, n.base, n.round) = (later.run_id, later.base, later.round - 1)""",
        ([row.run_id for row in later], [row.base for row in later], [row.round for row in later]),
    )
    return {(row.run_id, f"{row.base}@{row.round + 1}"): row for row in (Node(*fields) for (fields,) in found)}


def latest_round(db: Database, row: Node) -> Node | None:
    found = db.query(
        SELECT_NODES + "n.base = %(base)s ORDER BY n.round DESC LIMIT 1", {"run": row.run_id, "base": row.base}
    )
    return Node(*found[0][0]) if found else None


def events(db: Database, wanted: Collection[tuple[str, int]]) -> dict[tuple[str, int], Event]:
    """With their payloads, by run and `seq`."""
    if not wanted:
        return {}
    found = db.query(
        """SELECT run_id::text, seq, date_part('epoch', at), type, path, attempt, data, payload
           FROM unnest(%s::uuid[], %s::integer[]) AS wanted (run_id, seq) JOIN ledgerflow.events USING (run_id, seq)""",
        ([run_id for run_id, _ in wanted], [seq for _, seq in wanted]),
    )
    return {(event.run_id, event.seq): event for event in map(Event.load, found)}
