"""Real processes are killed, paused and cut off, and the runs go on."""

import contextlib
import os
import signal
import threading
import time
from collections import Counter

import pytest

from ledgerflow import Client
from ledgerflow.orchestrator.dispatch.dispatcher import Dispatcher
from ledgerflow.orchestrator.dispatch.publisher import Publisher
from ledgerflow.stack.child import stop_all
from tests.support.cluster import cluster, node, until
from tests.support.journal import Journal
from tests.support.payments import Payments
from tests.support.proxy import Proxy
from tests.support.staging import events

APP = "tests.apps.faults"
LEASE, PATIENCE = 2, 90
POINTS = ("before", "during", "after", "commit")


class Rig:
    """Between tests it has one worker and one orchestrator. Each worker reaches Postgres through its own proxy."""

    def __init__(self, servers, cleanup, concurrency=100):
        self.servers, self.stack, self.client = servers, servers.stack, servers.client
        self.journal = Journal(servers.folder)
        self._cleanup, self._concurrency = cleanup, concurrency
        self.orchestrator = servers.spawn("orchestrator")
        self.new_worker()

    def new_worker(self):
        self.proxy = self._cleanup.enter_context(Proxy(self.stack.database_url))
        env = {"LEDGERFLOW_DATABASE_URL": self.proxy.url}
        self.worker = self.servers.spawn("worker", "--concurrency", str(self._concurrency), env=env)

    def replace_worker(self):
        self.worker.kill()
        self.new_worker()

    def start(self, workflow, tag, count=0):
        return self.client.start(workflow, {"tag": tag, "count": count})

    def arrived(self, book, count=1):
        return until(lambda: len(found := self.journal.read(book)) >= count and found, PATIENCE)

    def ran(self, tag):
        return Counter(record[-1] for record in self.journal.read(f"{tag}-ran"))


@contextlib.contextmanager
def rigged(lease=LEASE, **options):
    with cluster(APP, lease=lease) as servers, contextlib.ExitStack() as cleanup:
        rig = Rig(servers, cleanup, **options)
        until(lambda: servers.running("worker") and servers.running("orchestrator"), PATIENCE)
        yield rig


@pytest.fixture(scope="module")
def rig():
    with rigged() as rig:
        yield rig


def stop_orders_at_each_point(rig, payments, tag):
    """Runs by workflow and point. The worker is left cut off from the ledger, with results that it cannot commit."""
    runs = {
        (workflow, point): rig.client.start(
            workflow, {"service": payments.url, "order": f"{workflow}-{point}", "stop_at": point, "tag": tag}
        )
        for workflow in ("pay", "pay_and_check")
        for point in POINTS
    }
    rig.arrived(tag, 4)
    rig.arrived(f"{tag}-commit", 2)
    until(lambda: len(payments.received) == 6, PATIENCE)
    rig.proxy.cut()
    rig.journal.open(f"{tag}-commit")
    rig.arrived(f"{tag}-returned", 2)
    return runs


@pytest.fixture(scope="module")
def killed(rig):
    """One kill -9, with several kinds of work under way."""
    with Payments() as payments:
        runs = {"gated": rig.start("gated", "mid-node"), "holder": rig.start("limited_node", "holder")}
        rig.arrived("mid-node")
        rig.arrived("holder")
        rig.journal.open("next")
        runs["next"] = rig.start("limited_node", "next")
        runs |= stop_orders_at_each_point(rig, payments, "killed")
        assert not rig.journal.read("next")
        rig.replace_worker()
        for gate in ("mid-node", "holder", "killed"):
            rig.journal.open(gate)
        payments.go_on.set()
        yield runs, payments


def test_a_killed_workers_run_goes_on_elsewhere_and_no_finished_node_runs_again(rig, killed):
    run = killed[0]["gated"]
    assert run.result(PATIENCE) == 1
    assert rig.ran("mid-node") == {"before": 1, "gate": 2, "after": 1}
    assert [event["data"]["error"]["code"] for event in events(run, "node.attempt_failed")] == ["worker_crashed"]


def test_the_next_run_starts_when_the_holder_of_a_limit_of_one_is_killed(killed):
    assert [killed[0][name].result(PATIENCE) for name in ("next", "holder")] == [2, 2]


@pytest.mark.parametrize("point", POINTS)
def test_an_order_killed_at_any_point_is_charged_once_by_way_of_reconcile(killed, point):
    runs, payments = killed
    assert runs["pay_and_check", point].result(PATIENCE) == "charged"
    assert payments.charges[f"pay_and_check-{point}"] == 1


@pytest.mark.parametrize("point", POINTS)
def test_an_order_killed_at_any_point_goes_to_a_person_if_it_has_no_reconcile(killed, point):
    runs, payments = killed
    run = runs["pay", point]
    assert (run.wait(PATIENCE), node(run, "charge")["status"]) == ("waiting_human", "unknown")
    assert payments.charges[f"pay-{point}"] == (point != "before")


def test_an_order_paused_at_any_point_is_charged_once_when_its_worker_wakes(rig):
    with Payments() as payments:
        runs = stop_orders_at_each_point(rig, payments, "paused")
        sleeper, proxy = rig.worker, rig.proxy
        os.kill(sleeper.pid, signal.SIGSTOP)
        rig.new_worker()
        rig.journal.open("paused")
        settled = {case for case, run in runs.items() if run.wait(PATIENCE) == "completed"}
        assert settled == {("pay_and_check", "after"), ("pay_and_check", "commit")}
        assert "could still act" in node(runs["pay_and_check", "before"], "charge")["details"]["finding"]
        payments.go_on.set()
        proxy.heal()
        os.kill(sleeper.pid, signal.SIGCONT)
        assert {run.result(PATIENCE) for run in runs.values()} == {"charged"}
        sleeper.kill()
        assert payments.charges == {f"{workflow}-{point}": 1 for workflow, point in runs}


def test_a_wide_each_survives_a_killed_worker_and_a_flushed_redis(rig):
    run = rig.start("wide", "wide", 1000)
    rig.arrived("wide", 16)
    recorded = [entry for entry in run.state()["nodes"] if entry["status"] == "succeeded"]
    rig.replace_worker()
    rig.servers.redis().flushall()
    rig.journal.open("wide")
    assert run.result(PATIENCE) == [item * item for item in range(1000)]
    ran = rig.ran("wide")
    assert len(recorded) == 500
    assert {ran[item] for item in range(500)} == {1}


def test_every_process_goes_on_after_a_redis_outage(rig):
    rig.servers.spawn("beat")
    running = rig.start("gated", "restart")
    rig.arrived("restart")
    assert rig.start("napping", "restart").wait(PATIENCE) == "completed"
    rig.stack.redis.crash()
    during, nap = rig.start("gated", "restart"), rig.start("napping", "restart")
    time.sleep(1.5)  # The outage must outlast Celery's own retries.
    rig.stack.redis.start()
    rig.arrived("restart", 2)  # So the worker is connected again, and must acknowledge on a channel that is gone.
    rig.journal.open("restart")
    assert (running.result(PATIENCE), during.result(PATIENCE), nap.wait(PATIENCE)) == (1, 1, "completed")
    assert rig.ran("restart") == {"before": 2, "gate": 2, "after": 2}


def test_every_run_finishes_after_redis_is_flushed(rig):
    redis = rig.servers.redis()
    runs = rig.client.start_many("gated", [{"tag": "flush"}] * 120)
    rig.arrived("flush", 100)  # Every thread is busy, so the other messages wait in Redis.
    until(lambda: sum(map(redis.llen, redis.scan_iter("ledgerflow.default.*"))) == 20)
    redis.flushall()
    rig.journal.open("flush")
    assert {run.result(PATIENCE) for run in runs} == {1}
    assert rig.ran("flush") == {"before": 120, "gate": 120, "after": 120}


def test_postgres_restarts_while_a_dead_workers_runs_are_being_recovered(rig):
    runs = rig.client.start_many("gated", [{"tag": "outage"}] * 50)
    rig.arrived("outage", 50)
    # The lock stops recovery at this run, with its transaction open.
    with contextlib.closing(rig.servers.db.open()) as conn:
        conn.execute("BEGIN")
        conn.execute("SELECT 1 FROM ledgerflow.runs WHERE id = %s FOR UPDATE", (runs[25].id,))
        rig.replace_worker()
        until(lambda: rig.servers.db.query("SELECT 1 FROM pg_locks WHERE NOT granted"), PATIENCE)
        rig.stack.postgres.crash()
    rig.journal.open("outage")
    rig.stack.postgres.start()
    assert {run.result(PATIENCE) for run in runs} == {1}
    assert rig.ran("outage") == {"before": 50, "gate": 100, "after": 50}


def test_postgres_was_down_so_every_lease_looks_dead_but_workers_keep_their_results(rig):
    finishes, goes_on = rig.start("gated", "finishes"), rig.start("gated", "goes-on")
    rig.arrived("finishes")
    rig.arrived("goes-on")
    rig.stack.postgres.crash()
    rig.journal.open("finishes")
    time.sleep(LEASE * 1.2)  # The outage must outlast a lease.
    rig.stack.postgres.start()
    assert finishes.result(PATIENCE) == 1
    rig.journal.open("goes-on")
    assert goes_on.result(PATIENCE) == 1
    assert rig.ran("finishes") == rig.ran("goes-on") == {"before": 1, "gate": 1, "after": 1}


@contextlib.contextmanager
def dispatching(rig):
    """A dispatcher in this process, for as long as the block lasts."""
    stop = threading.Event()
    dispatcher = Dispatcher(rig.stack.database_url, rig.stack.broker_url, rig.client.session.ledger.registry)
    thread = threading.Thread(target=dispatcher.run, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def no_orchestrator(rig):
    rig.orchestrator.kill()
    yield
    rig.orchestrator = rig.servers.spawn("orchestrator")


def test_each_node_runs_once_though_each_message_comes_twice(rig, no_orchestrator, monkeypatch):
    publish, doubled = Publisher.publish, []

    def twice(publisher, queue, rows, *rest):
        doubled.extend(rows)
        publish(publisher, queue, rows, *rest)
        publish(publisher, queue, rows, *rest)

    monkeypatch.setattr(Publisher, "publish", twice)
    rig.journal.open("twice")
    with dispatching(rig):
        runs = [rig.start(workflow, "twice") for workflow in ("gated", "forked") for _ in range(20)]
        assert {run.result(PATIENCE) for run in runs} == {1}
    assert len(doubled) >= 60
    assert rig.ran("twice") == {"before": 20, "gate": 20, "left": 20, "right": 20, "after": 40}


def test_a_fan_out_travels_as_a_chord_whose_callback_joins(rig, no_orchestrator):
    with dispatching(rig):
        run = rig.start("forked", "chord")
        (_, _, left), (_, _, right) = rig.arrived("chord", 2)
    assert left == right is not None
    rig.journal.open("chord")
    until(lambda: node(run, "both")["status"] == "succeeded")  # With nobody dispatching, only the callback can.


def test_everything_stops_during_an_approval_and_starts_again(rig):
    run = rig.start("reviewed", "stopped")
    assert run.wait(PATIENCE) == "waiting_human"
    stop_all(rig.stack.children, PATIENCE)
    assert rig.worker.wait() == 0
    rig.stack.stop()
    rig.stack.start()
    rig.orchestrator = rig.servers.spawn("orchestrator")
    rig.new_worker()
    with Client(rig.stack.database_url) as client:
        client.run(run.id).approvals()[0].approve(by="ana")
        assert client.run(run.id).result(PATIENCE) == 1
    assert rig.ran("stopped") == {"before": 1, "after": 1}


def poison_a_worker(rig, neighbours):
    runs = rig.client.start_many("neighbourly", [{"tag": "neighbours"}] * neighbours)
    culprit = rig.start("poisoned", "poison")
    for attempt in (1, 2):
        rig.arrived(f"neighbours-{attempt}", neighbours)
        rig.journal.open(f"poison-{attempt}")
        assert rig.worker.wait(PATIENCE) == -signal.SIGKILL
        rig.new_worker()
    rig.journal.open("poison-3")
    assert (culprit.wait(PATIENCE), culprit.state()["reason"]) == ("failed", "worker_crashed")
    assert {run.result(PATIENCE) for run in runs} == {3}
    assert rig.worker.alive()


def test_one_node_kills_its_process_and_its_neighbours_finish(rig):
    poison_a_worker(rig, 5)


@pytest.mark.slow
def test_one_node_kills_its_process_with_500_neighbours_in_it():
    with rigged(lease=10, concurrency=600) as rig:
        poison_a_worker(rig, 500)


@pytest.mark.slow
def test_a_killed_workers_run_goes_on_at_the_default_lease():
    with rigged(lease="") as rig:
        run = rig.start("gated", "default")
        rig.arrived("default")
        victim = rig.worker
        rig.new_worker()
        until(lambda: len(rig.servers.running("worker")) == 2, PATIENCE)
        victim.kill()
        killed_at = time.monotonic()
        rig.arrived("default", 2)
        print(f"The node started again {time.monotonic() - killed_at:.1f} s after the kill.")
        rig.journal.open("default")
        assert (run.result(PATIENCE), rig.ran("default")) == (1, {"before": 1, "gate": 2, "after": 1})
