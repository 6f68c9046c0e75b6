"""Races between a process and its servers, staged with the real runtime, recovery and broker inside the test."""

import contextlib
import threading

import pytest
import redis

from ledgerflow import Context, Workflow, action, step
from ledgerflow.common.threads import Threads
from ledgerflow.models.ledger import backlog
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.stores import processes
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.dispatch.publisher import Publisher
from ledgerflow.orchestrator.dispatch.recovery import Recovery
from ledgerflow.orchestrator.engine import attempts
from ledgerflow.orchestrator.engine.outcomes import Stopped
from ledgerflow.stack import Redis, scratch_folder
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.process.runtime import Delivery, Runtime
from ledgerflow.worker.process.watchdog import Watchdog
from tests.support.cluster import until
from tests.support.proxy import Proxy
from tests.support.staging import events

QUEUE = "ledgerflow.test"
calls = []


@action
def charge(ctx: Context) -> int:
    calls.append("charge")
    return ctx.attempt


@step
def receipt(ctx: Context) -> int:
    calls.append("receipt")
    return ctx.attempt


pay, note = Workflow("pay", steps=[charge, receipt]), Workflow("note", steps=[receipt])


@pytest.fixture(scope="module")
def broker():
    with scratch_folder() as folder, Redis(folder) as server:
        yield server


@pytest.fixture
def proxy(kit):
    with Proxy(kit.ledger.db.url) as proxy:
        yield proxy


@pytest.fixture
def threads():
    threads = Threads(2)
    threads.start()
    yield threads
    threads.stop()


@pytest.fixture
def runtime(kit, proxy, threads, monkeypatch):
    """A worker with no broker and no watchdog, whose writes go through the proxy."""
    calls.clear()
    monkeypatch.setenv("LEDGERFLOW_LEASE_SECONDS", "600")
    routes = {f"{flow.graph.version}:default": QUEUE for flow in (pay, note)}
    ledger, lease = Ledger(proxy.url), Lease(kit.ledger.db.url, "worker", concurrency=1, routes=routes)
    with contextlib.closing(ledger.db), contextlib.closing(lease.db):
        lease.renew()
        yield Runtime([pay, note], ledger, lease, threads)


def claim_for(kit, runtime):
    (row,) = kit.take()
    claimant = attempts.Claimant(runtime.lease.id)
    return kit.ledger.transact(row.run_id, lambda view: attempts.claim(view, row.path, row.ticket, claimant))


def watchdog(runtime):
    return Watchdog(runtime, 1, pytest.fail, pytest.fail)


def test_a_commit_whose_reply_was_lost_gives_its_first_outcome_when_repeated(kit, runtime, threads, proxy):
    run = kit.start(pay)
    (row,) = kit.take()
    # The claim; the result that also claims the next node; and the last result.
    for mark in (b"node.started", b"node.succeeded", b"run.completed"):
        proxy.lose_reply(mark)
    finished = threading.Event()
    threads.submit(lambda: runtime.serve(Delivery(run.id, "default", finish=finished.set), row.path, row.ticket))
    assert finished.wait(30)
    assert (proxy.replies_lost, run.status(), calls) == (3, "completed", ["charge", "receipt"])
    assert [event["attempt"] for event in events(run, "node.started")] == [1, 1]


def test_a_claim_that_its_live_owner_does_not_hold_is_recovered(kit, runtime):
    run = kit.start(note)
    claim_for(kit, runtime)
    watchdog(runtime).compare_with_ledger()
    assert run.result() == 2


def test_an_attempt_under_an_expired_lease_is_given_up_before_it_is_told_to_stop(kit, runtime):
    run = kit.start(note)
    claim = claim_for(kit, runtime)
    attempt = Attempt(runtime.host, claim)
    runtime.deliveries.add(Delivery(run.id, "default", attempt=attempt))
    kit.ledger.db.query("UPDATE ledgerflow.processes SET status = 'expired'")
    runtime.lease.renew()
    attempt.on_interrupt = lambda: kit.report(claim, Stopped())
    watchdog(runtime).compare_with_ledger()
    assert (attempt.context.cancelled, run.result()) == (True, 2)


def test_a_result_that_waits_for_the_database_is_not_timed_out(kit, runtime):
    run = kit.start(note)
    attempt = Attempt(runtime.host, claim_for(kit, runtime))
    attempt.returned = True
    runtime.deliveries.add(Delivery(run.id, "default", attempt=attempt))
    runtime.host.ledger.db.skew += 1000
    watchdog(runtime).enforce_timeouts()
    assert events(run, "node.attempt_failed") == []


@pytest.mark.parametrize("fate", ["death between commit and publish", "flushed broker", "dead worker's prefetch"])
def test_a_lost_message_is_sent_again_at_no_cost_but_not_while_its_queue_is_merely_busy(kit, runtime, broker, fate):
    run, db, client = kit.start(pay), kit.ledger.db, redis.Redis.from_url(broker.url)
    recovery = Recovery(kit.ledger, broker.url)
    with db.connection() as conn:
        (queue,) = backlog.fair_queues(conn, [backlog.start_of(f"{pay.graph.version}:default")], 1)
        deadline = db.now() + 5
        (message,) = backlog.take(conn, {queue: 1}, db.now(), deadline)
    recovery.sweep()
    assert kit.take() == []
    db.skew += 60
    if fate != "death between commit and publish":
        Publisher(broker.url, kit.ledger.registry).publish(QUEUE, [message], deadline)
        recovery.sweep()
        assert kit.take() == []
        client.flushall() if fate == "flushed broker" else client.rpop(QUEUE)
    recovery.sweep()
    assert kit.claim(message) is None  # In case it turns up after all.
    assert (run.result(), run.output("charge"), calls) == (1, 1, ["charge", "receipt"])


def test_postgres_was_out_of_reach_so_recovery_needs_a_full_lease_of_contact(kit, runtime, broker):
    db, recovery = kit.ledger.db, Recovery(kit.ledger, broker.url)
    until(lambda: db.query("SELECT now() - pg_postmaster_start_time() > '1 s'")[0][0])
    db.query(
        """UPDATE ledgerflow.processes SET seen_at = now() - interval '1 h', identity = identity || '{"lease": 1}'"""
    )
    recovery.sweep()
    assert len(processes.alive(db)) == 1
    until(lambda: recovery.sweep() or not processes.alive(db))
