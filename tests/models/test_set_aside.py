"""Trouble in one row stays in that row: it is set aside where operators see it, and comes back by itself."""

import contextlib
import threading

import psycopg
import pytest
from pydantic import BaseModel

from ledgerflow import BuildError, Limit, Schedule, Workflow, action, each, sleep, step, use
from ledgerflow.authoring.app import App
from ledgerflow.common.errors import RunLocked
from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.ledger import Transition
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.beat import deadlines, schedules
from ledgerflow.orchestrator.deploys.deploys import Mover
from ledgerflow.orchestrator.dispatch import dispatcher
from ledgerflow.orchestrator.engine import attempts
from ledgerflow.orchestrator.engine.outcomes import Crashed, TimedOut, timeout
from ledgerflow.worker.process.committer import Committer
from tests.support.cluster import until
from tests.support.staging import claim_next


class Items(BaseModel):
    items: list[int] = [1]


@step
def ping() -> str:
    return "pong"


@action
def pay() -> str:
    return "paid"


nap = Workflow("nap", input=Items, steps=[each("all", over="items", do=[sleep("pause", 60)], limit=500)])
plain = Workflow("plain", steps=[ping])
payment = Workflow("payment", steps=[pay])


@contextlib.contextmanager
def refusing(db, run, when="true"):
    """Postgres refuses to write this run's nodes."""
    rule = f"CHECK (run_id <> '{run.id}' OR NOT ({when})) NOT VALID"
    with psycopg.connect(db.url, autocommit=True) as conn:
        conn.execute(f"ALTER TABLE ledgerflow.nodes ADD CONSTRAINT refusal {rule}")
        try:
            yield
        finally:
            conn.execute("ALTER TABLE ledgerflow.nodes DROP CONSTRAINT refusal")


@contextlib.contextmanager
def locking(db, run, table="runs"):
    with psycopg.connect(db.url) as conn:
        column = "id" if table == "runs" else "run_id"
        conn.execute(f"SELECT FROM ledgerflow.{table} WHERE {column} = %s FOR UPDATE", (run.id,))
        yield


def locking_nodes(db, run):
    return locking(db, run, "nodes")


@contextlib.contextmanager
def serving(kit, workflow, **options):
    lease = Lease(kit.ledger.db.url, "worker", routes={f"{workflow.graph.version}:default": "queue"}, **options)
    lease.renew()
    with contextlib.closing(lease.db):
        yield


@pytest.fixture(autouse=True)
def _short_locks(monkeypatch):
    monkeypatch.setattr("ledgerflow.models.ledger.ledger.LOCKED_SECONDS", 0.7)
    monkeypatch.setattr("ledgerflow.worker.process.committer.CLAIM_SECONDS", 0.1)


def aside(kit):
    return {(row["run_id"], row["path"]) for row in kit.client.ops.set_aside()}


def findings(kit):
    return {finding["code"]: finding["message"] for finding in kit.client.ops.doctor()}


def test_a_batch_of_deadlines_that_fail_is_shown_and_blocks_no_other(kit):
    bad = kit.run(nap, {"items": list(range(deadlines.BATCH))})
    good = kit.run(nap)
    with refusing(kit.ledger.db, bad):
        kit.advance(61)
    assert good.status() == "completed"
    assert bad.id in findings(kit)["set_aside"]
    assert "SQLSTATE 23514" in findings(kit)["set_aside"]
    assert f'ledgerflow_set_aside{{kind="node"}} {deadlines.BATCH}.0' in kit.client.ops.metrics()
    assert deadlines.fire_timers(kit.ledger) == 0
    assert kit.client.ops.retry_set_aside() == deadlines.BATCH
    kit.advance(1)
    assert (bad.status(), aside(kit)) == ("completed", set())


def test_a_run_shows_that_it_is_set_aside_until_it_is_cancelled(kit):
    run = kit.run(nap)
    with refusing(kit.ledger.db, run):
        kit.advance(61)
    assert aside(kit) == {(run.id, "all[0]/pause")}
    for shown in (run.state(), *kit.client.runs().runs):
        assert (shown["reason"], shown["error"]["path"]) == ("set_aside", "all[0]/pause")
    run.cancel()
    assert (run.state()["reason"], aside(kit)) == ("cancelled", set())
    set_aside.remove_outdated(kit.ledger.db)
    assert kit.ledger.db.query("SELECT FROM ledgerflow.set_aside") == []


@pytest.mark.parametrize("lock", [locking, locking_nodes])
def test_a_locked_run_with_a_whole_batch_of_deadlines_delays_no_other(kit, lock):
    locked = kit.run(nap, {"items": list(range(deadlines.BATCH))})
    free = kit.run(nap)
    kit.ledger.db.skew += 61
    with lock(kit.ledger.db, locked):
        assert deadlines.fire_timers(kit.ledger) == deadlines.BATCH
        deadlines.fire_timers(kit.ledger)
        assert [node["status"] for node in free.state()["nodes"]][-1] == "succeeded"
    assert aside(kit) == set()
    until(lambda: deadlines.fire_timers(kit.ledger))
    kit.drain()
    assert locked.status() == "completed"


@pytest.mark.parametrize("trouble", [locking, locking_nodes, refusing])
def test_recovery_goes_on_past_a_run_in_trouble(kit, trouble):
    bad, good = kit.start(plain), kit.start(plain)
    for row in kit.take():
        kit.claim(row)  # The kit has no lease, so these count as abandoned.
    with trouble(kit.ledger.db, bad):
        deadlines.recover_abandoned(kit.ledger)
        kit.drain()
        assert (good.status(), deadlines.recover_abandoned(kit.ledger)) == ("completed", 0)
    assert kit.client.ops.retry_set_aside() == (trouble is refusing)
    until(lambda: deadlines.recover_abandoned(kit.ledger))
    kit.drain()
    assert bad.result() == "pong"


@pytest.mark.parametrize("trouble", [locking, locking_nodes, refusing])
def test_the_mover_goes_on_past_a_run_in_trouble_and_comes_back_to_it(kit, trouble):
    bad, good, new = kit.start(plain), kit.start(plain), Workflow("plain", steps=[use(ping, timeout=5)])
    kit.register(new)
    mover = Mover(kit.ledger)

    def moved(run):
        mover.sweep()
        return run.state()["version"] == new.graph.version

    with serving(kit, new):
        with trouble(kit.ledger.db, bad):
            assert moved(good)
            assert aside(kit) == ({(bad.id, "")} if trouble is refusing else set())
        kit.client.ops.retry_set_aside()
        until(lambda: moved(bad))
    assert aside(kit) == set()


def test_dispatch_sets_aside_rows_that_it_cannot_mark_or_publish(kit, monkeypatch):
    unmarked, unpublished, good = (kit.start(plain) for _ in range(3))
    published, stop = [], threading.Event()

    class Publisher:
        def __init__(self, *_):
            pass

        def length(self, queue):
            return 0

        def publish(self, queue, rows, deadline):
            if any(row.run_id == unpublished.id for row in rows):
                raise KeyError("no such spec")
            published.extend(row.run_id for row in rows)

    monkeypatch.setattr(dispatcher, "Publisher", Publisher)
    sender = dispatcher.Dispatcher(kit.ledger.db.url, "", kit.ledger.registry)
    thread = threading.Thread(target=sender.run, args=(stop,), daemon=True)
    with serving(kit, plain, concurrency=10), contextlib.ExitStack() as cleanup:
        cleanup.callback(thread.join)
        cleanup.callback(stop.set)
        with refusing(kit.ledger.db, unmarked, "sent"):
            thread.start()
            until(lambda: published == [good.id])
        assert aside(kit) == {(unmarked.id, "ping"), (unpublished.id, "ping")}
        kit.client.ops.retry_set_aside()
        until(lambda: published == [good.id, unmarked.id])


def test_a_schedule_that_cannot_fire_stops_no_other(kit):
    db, both = kit.ledger.db, [Schedule(name, plain, cron="0 0 * * *").definition for name in ("bad", "good")]
    App([plain], both).publish(kit.ledger)
    db.skew += 86_400
    db.query("UPDATE ledgerflow.schedules SET input = '{' WHERE name = 'bad'")
    digests = [both[0]._replace(input="{").digest, both[1].digest]
    db.query("UPDATE ledgerflow.schedules SET digest = %s WHERE name = 'bad'", (digests[0],))
    with serving(kit, plain, schedules=digests):
        schedules.fire_due(kit.ledger)
        assert [run["key"].split(":")[1] for run in kit.client.runs().runs] == ["good"]
        assert "'bad'" in findings(kit)["schedule_set_aside"]
        assert 'ledgerflow_set_aside{kind="schedule"} 1.0' in kit.client.ops.metrics()
    App([plain], both).publish(kit.ledger, promote=True)
    assert "schedule_set_aside" not in findings(kit)


def test_a_result_that_its_run_cannot_take_is_kept_past_the_timeout_and_the_worker(kit):
    run, claim = kit.start(payment), claim_next(kit)
    outcome = kit.execute(claim)
    with refusing(kit.ledger.db, run, "status = 'succeeded'"):
        with pytest.raises(psycopg.errors.CheckViolation) as refusal:
            kit.report(claim, outcome)
        Committer(kit.ledger).keep_result(claim.key, outcome.payload, refusal.value)
        kit.ledger.db.skew += 86_400
        kit.client.ops.retry_set_aside()
        assert (deadlines.fire_timers(kit.ledger), deadlines.recover_abandoned(kit.ledger)) == (0, 0)
        deadlines.record_kept_results(kit.ledger)
        set_aside.remove_outdated(kit.ledger.db)
    assert kit.client.ops.retry_set_aside() == 1
    deadlines.record_kept_results(kit.ledger)
    assert (run.result(), aside(kit)) == ("paid", set())


@pytest.mark.parametrize("verdict", [Crashed(), Crashed(alone=True), TimedOut(), timeout("pay", 1)])
def test_a_kept_result_does_not_give_way_to_a_report_that_its_attempt_was_lost(kit, verdict):
    """As from a watchdog that looks between an isolated action's keeping its result and its process's exit."""
    run, claim = kit.start(payment), claim_next(kit)
    Committer(kit.ledger).keep_result(claim.key, kit.execute(claim).payload, ValueError())
    kit.report(claim, verdict)
    assert run.state()["nodes"][0]["status"] == "running"
    kit.client.ops.retry_set_aside()
    deadlines.record_kept_results(kit.ledger)
    assert run.result() == "paid"


@pytest.mark.parametrize("trouble", [locking, locking_nodes, refusing])
def test_a_claim_on_a_run_in_trouble_frees_its_thread(kit, trouble):
    run, (row,) = kit.start(plain), kit.take()

    def claim(view):
        return attempts.claim(view, row.path, row.ticket, attempts.Claimant("me"))

    with trouble(kit.ledger.db, run):
        committer = Committer(kit.ledger)
        assert committer.wait_for(committer.claim(Transition(run.id, claim, row.path))) is None
    assert aside(kit) == ({(run.id, "ping")} if trouble is refusing else set())


def test_a_locked_run_fails_alone_in_its_batch(kit):
    runs = [kit.start(plain) for _ in range(3)]
    batch = [Transition(run.id, lambda view: view.log("note")) for run in runs * 2]
    with locking(kit.ledger.db, runs[1]):
        kit.ledger.apply(batch)
    assert [type(transition.error) for transition in batch] == [type(None), RunLocked, type(None)] * 2
    assert [sum(event["type"] == "note" for event in run.events()) for run in runs] == [2, 0, 2]


def test_a_client_is_told_that_a_run_is_locked_and_doctor_names_who_holds_it(kit, monkeypatch):
    monkeypatch.setattr("ledgerflow.models.ledger.ledger.LOCK_SECONDS", 0.05)
    monkeypatch.setattr("ledgerflow.client.doctor.LATE_SECONDS", 0)
    run = kit.run(nap)
    with locking(kit.ledger.db, run):
        with pytest.raises(RunLocked, match="Nothing was changed"):
            run.cancel()
        assert "pg_terminate_backend" in findings(kit)["long_transaction"]
    assert run.status() == "waiting"


def test_the_longest_names_fit_in_the_indexes(kit):
    def incompressible(count):
        return "".join(chr(0x20000 + n * n * 7919 % 40_000) for n in range(count))

    with pytest.raises(BuildError, match="Shorten it to 1000"):
        Limit(1, name="n" * 1001)
    limit = Limit(1, name=incompressible(250), key="items")
    flow = Workflow(incompressible(64), input=Items, steps=[use(ping, queue=incompressible(64), limit=limit)])
    assert kit.run(flow, {}, tenant=incompressible(255), key=incompressible(255)).result() == "pong"
