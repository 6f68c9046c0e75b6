"""A round of dispatch reads what changed, whatever else lies in the indexes."""

import contextlib
import math
from functools import partial

import pytest
from pydantic import BaseModel

from ledgerflow import Limit, Workflow, step
from ledgerflow.models.postgres import wakeups
from ledgerflow.models.postgres.database import connect
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.dispatch import dispatcher, waiting
from tests.support.work import entries_read

MANY = 3 * waiting.STRETCH


class Order(BaseModel):
    customer: int = 0


@step
def plain() -> int:
    return 1


@step(limit=Limit(1, key="customer"))
def limited() -> int:
    return 1


@step(limit=Limit(4))
def shared() -> int:
    return 1


free = Workflow("free", input=Order, steps=[plain])
keyed = Workflow("keyed", input=Order, steps=[limited])
pooled = Workflow("pooled", input=Order, steps=[shared])


class Rounds:
    """A dispatcher whose rounds the test runs, and whose broker always has room."""

    def __init__(self, kit):
        self.kit, self.sent = kit, []
        self.dispatcher = dispatcher.Dispatcher(kit.ledger.db.url, "redis://127.0.0.1:1", kit.ledger.registry)
        self.dispatcher._publisher = self
        self.dispatcher._db._clock = kit.ledger.db._clock  # Or a new row may be a moment from due in the next round.

    def length(self, queue):
        return 0

    def publish(self, queue, rows, deadline):
        self.sent += rows

    def run(self, notices=(), *, sweep=False):
        """Returns the rows that it sent."""
        self.sent = []
        self.dispatcher._waiting._next_sweep = -math.inf if sweep else math.inf
        self.dispatcher._refreshed = -math.inf
        self.dispatcher._round(list(notices))
        return self.sent

    def drain(self):
        rows = []
        while sent := self.run():
            rows += sent
        return rows

    def let_time_pass(self):
        """So that the rows so far no longer count as recent."""
        self.kit.ledger.db.skew = self.dispatcher._db.skew = self.kit.ledger.db.skew + 1
        self.run()

    def cost(self, notices=()):
        return entries_read(self.dispatcher._db, "nodes", lambda: self.run(notices))

    def finish(self, row):
        claim = self.kit.claim(row)
        self.kit.report(claim, self.kit.execute(claim))


@pytest.fixture
def rounds(kit):
    kit.run(free, {}), kit.run(keyed, {}), kit.run(pooled, {})
    routes = {f"{flow.graph.version}:default": "queue" for flow in (free, keyed, pooled)}
    lease, rounds = Lease(kit.ledger.db.url, "worker", routes=routes, concurrency=100), Rounds(kit)
    lease.renew()
    with contextlib.closing(lease.db), contextlib.closing(rounds.dispatcher._db):
        yield rounds


def run_ids(rows):
    return [row.run_id for row in rows]


def fill_limits(kit, rounds):
    """Returns the row that holds each customer's place, and the run that waits for it."""
    orders = [{"customer": number} for number in range(MANY)]
    first = kit.client.start_many(keyed, orders)
    holders = {row.run_id: row for row in rounds.drain()}
    second = kit.client.start_many(keyed, orders)
    assert rounds.run() == []
    rounds.let_time_pass()
    return [(holders[holder.id], behind) for holder, behind in zip(first, second, strict=True)]


def test_a_round_does_not_read_the_dead_rows_that_a_long_transaction_keeps(kit, rounds):
    with connect(kit.ledger.db.url) as report:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        kit.client.start_many(free, [{}] * MANY)
        assert len(rounds.drain()) == MANY
        rounds.let_time_pass()
        run = kit.client.start(free, {})
        assert rounds.cost() < 10
        assert run_ids(rounds.sent) == [run.id]
        assert rounds.cost() < 10


def test_behind_many_full_limits_a_new_key_and_a_freed_place_go_in_the_next_round(kit, rounds):
    places = fill_limits(kit, rounds)
    run = kit.client.start(keyed, {"customer": MANY})
    assert rounds.cost() < 10
    assert run_ids(rounds.sent) == [run.id]

    holder, behind = places[MANY // 2]
    with contextlib.closing(wakeups.Listener(kit.ledger.db, wakeups.READY)) as listener:
        listener.wait(0)
        rounds.finish(holder)
        assert rounds.cost(listener.wait(10)) < 20
    assert run_ids(rounds.sent) == [behind.id]


def test_sweeps_find_a_freed_place_and_a_late_commit_that_no_notice_named(kit, rounds):
    holder, behind = fill_limits(kit, rounds)[-1]
    rounds.finish(holder)
    with connect(kit.ledger.db.url) as conn, conn.transaction():
        late = kit.client.start(keyed, {"customer": MANY}, conn=conn)
        rounds.let_time_pass()
    sent = [row for _ in range(MANY // waiting.STRETCH + 1) for row in rounds.run(sweep=True)]
    assert set(run_ids(sent)) == {behind.id, late.id}


def test_a_run_that_waited_for_a_place_goes_before_a_newer_one(kit, rounds):
    first, second = (kit.client.start(keyed, {}) for _ in range(2))
    (holder,) = rounds.drain()
    rounds.let_time_pass()
    rounds.finish(holder)
    kit.client.start(keyed, {})
    assert run_ids([holder, *rounds.drain()]) == [first.id, second.id]


def test_places_that_one_tenant_does_not_need_go_to_the_next_in_the_same_round(kit, rounds):
    for tenant, count in (("a", 1), ("b", 1), ("c", 5)):
        for _ in range(count):
            kit.client.start(pooled, {}, tenant=tenant)
    assert len(rounds.run()) == 4


def test_a_freed_place_is_not_kept_for_tenants_that_have_nothing_left(kit, rounds):
    tenants = [*(f"gone {number}" for number in range(30)), *["busy"] * 5]
    for tenant in tenants:
        kit.client.start(keyed, {}, tenant=tenant)
    (holder,) = rounds.run()
    for _ in tenants[1:]:
        _, notices = notices_of(kit, partial(rounds.finish, holder))
        (holder,) = rounds.run(notices)
    routes = rounds.dispatcher._waiting._routes.values()
    assert sum(len(heads) for route in routes for heads in route.by_full_slot.values()) == 1


def test_a_full_limit_does_not_stop_dispatch_while_two_deployments_serve_it(kit, rounds):
    routes = {f"{keyed.graph.version}:default": "newer queue"}
    newer = Lease(kit.ledger.db.url, "worker", routes=routes, concurrency=100)
    with contextlib.closing(newer.db):
        newer.renew()
    first, _ = kit.client.start_many(keyed, [{}, {}])
    assert run_ids(rounds.run()) == [first.id]


def notices_of(kit, change):
    with contextlib.closing(wakeups.Listener(kit.ledger.db, wakeups.READY)) as listener:
        listener.wait(0)
        kit.ledger._announcer._quiet_until = 0
        result = change()
        return result, listener.wait(10)


@pytest.mark.parametrize(("flow", "orchestrators", "ahead"), [(free, 1, True), (free, 2, False), (keyed, 1, False)])
def test_a_lone_row_is_published_once_and_before_its_mark_if_that_is_safe(kit, rounds, flow, orchestrators, ahead):
    kit.ledger.db.query(
        """INSERT INTO ledgerflow.processes
            (id, role, host, pid, concurrency, identity, routes, started_at, seen_at, status)
        SELECT id || n, 'orchestrator', host, pid, 0, identity, '{}', started_at, seen_at, status
        FROM ledgerflow.processes, generate_series(1, %s::int) n""",
        (orchestrators,),
    )
    rounds.run()
    run, notices = notices_of(kit, lambda: kit.client.start(flow, {}))
    marks, sql = [], "SELECT count(*) FROM ledgerflow.nodes WHERE sent"
    rounds.publish = lambda queue, rows, deadline: marks.append((run_ids(rows), kit.ledger.db.query(sql)))
    rounds.run(notices), rounds.run()
    assert (marks, kit.ledger.db.query(sql)) == ([([run.id], [(0 if ahead else 1,)])], [(1,)])
