"""The inbox's cost does not grow with the number of open requests."""

from ledgerflow.models.queries import listings
from tests.apps.reviewing import case, refunds


def test_the_inbox_reads_its_index_in_order(kit, monkeypatch):
    kit.run(refunds(), case())
    db, plans = kit.client.session.db, []

    def explain(sql, params):
        with db.connection() as conn, conn.transaction():
            conn.execute("SET LOCAL enable_sort = off")  # A table this small is cheaper to sort.
            plans.append(str(conn.execute(f"EXPLAIN {sql}", params).fetchall()))
        return []

    monkeypatch.setattr(db, "query", explain)
    listings.inbox(db, 50, ["ana"])
    assert ["Index Scan using nodes_inbox" in plan for plan in plans] == [True, True]
