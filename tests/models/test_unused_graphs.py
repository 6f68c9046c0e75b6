"""Pruning takes the graphs that nothing refers to, and leaves every deploy rule as it was."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from ledgerflow import Client, NotFound, Schedule, Workflow, wait_for
from ledgerflow.authoring.app import App
from ledgerflow.models.stores import unused_graphs
from ledgerflow.models.stores.processes import Lease
from tests.support.cluster import until
from tests.support.helpers import node

OLD, NEW = Workflow("flow", steps=[node("old")]), Workflow("flow", steps=[node("new")])


def start_worker(kit, flow, cron="0 9 * * *"):
    App([flow], [Schedule("daily", flow, cron=cron).definition]).publish(kit.ledger)


def age(kit, days=2):
    sql = "UPDATE ledgerflow.graphs SET registered_at = registered_at - %s, published_at = published_at - %s"
    kit.ledger.db.query(sql, (timedelta(days),) * 2)


def kept_after_pruning(kit, days=0):
    kit.client.ops.prune(days)
    return {version for (version,) in kit.ledger.db.query("SELECT version FROM ledgerflow.graphs WHERE graph <> ''")}


def versions(*flows):
    return {flow.graph.version for flow in flows}


@pytest.fixture
def replaced(kit):
    """NEW replaced OLD two days ago."""
    start_worker(kit, OLD, "0 8 * * *")
    start_worker(kit, NEW)
    age(kit)


def test_a_graph_goes_with_its_last_run(kit):
    waiting = Workflow("flow", steps=[wait_for("go")])
    run = kit.run(waiting)
    kit.register(NEW)
    age(kit)
    assert kept_after_pruning(kit) == versions(waiting, NEW)
    run.signal("go")
    assert kept_after_pruning(kit, days=1) == versions(waiting, NEW)
    assert kept_after_pruning(kit) == versions(NEW)


def test_a_graph_stays_for_the_retention_period_after_it_was_replaced_and_at_least_a_day(kit):
    start_worker(kit, OLD)
    age(kit, 100)
    start_worker(kit, NEW)
    assert kept_after_pruning(kit) == versions(OLD, NEW)
    age(kit, 5)
    assert kept_after_pruning(kit, days=7) == versions(OLD, NEW)
    assert kept_after_pruning(kit, days=3) == versions(NEW)


def test_a_dry_run_prunes_nothing(kit, replaced):
    kit.client.ops.prune(0, dry_run=True)
    assert kept_after_pruning(kit, days=30) == versions(OLD, NEW)


def test_a_worker_keeps_its_graph(kit, replaced):
    lease = Lease(kit.ledger.db.url, "worker", routes={f"{OLD.graph.version}:default": "queue"})
    lease.renew()
    lease.db.close()
    assert kept_after_pruning(kit) == versions(OLD, NEW)


def test_a_worker_that_has_no_lease_yet_keeps_its_graph(kit, replaced):
    start_worker(kit, OLD, "0 8 * * *")
    assert kept_after_pruning(kit) == versions(OLD, NEW)


def test_a_worker_that_starts_during_the_pruning_stores_its_graph_again_and_stays_old(kit, replaced):
    with ThreadPoolExecutor() as pool, psycopg.connect(kit.ledger.db.url) as pruning:
        pruning.execute("UPDATE ledgerflow.graphs SET graph = NULL WHERE version = %s", (OLD.graph.version,))
        started = pool.submit(start_worker, kit, OLD, "0 8 * * *")
        until(lambda: kit.ledger.db.query("SELECT 1 FROM pg_locks WHERE NOT granted"))
    started.result()
    assert kept_after_pruning(kit) == versions(OLD, NEW)
    assert kit.client.workflows() == {"flow": NEW.graph.version}


def test_a_start_in_an_open_transaction_keeps_its_graph(kit, monkeypatch):
    monkeypatch.setattr(unused_graphs, "WRITER_SECONDS", 0.1)
    kit.register(OLD)
    with psycopg.connect(kit.ledger.db.url) as conn:
        run = kit.client.start("flow", {}, conn=conn)
        kit.register(NEW)
        age(kit)
        assert kept_after_pruning(kit) == versions(OLD, NEW)
    kit.drain()
    assert run.status() == "completed"


def test_pruned_code_becomes_current_only_by_a_promote(kit, replaced):
    assert kept_after_pruning(kit) == versions(NEW)
    with Client(kit.ledger.db.url) as client:
        with pytest.raises(NotFound, match="was pruned"):
            client.ops.promote("flow", OLD.graph.version)
        start_worker(kit, OLD, "0 8 * * *")
        assert client.workflows() == {"flow": NEW.graph.version}
        assert [one["cron"] for one in client.ops.schedules()] == ["0 9 * * *"]
        client.ops.promote("flow", OLD.graph.version)
        assert client.workflows() == {"flow": OLD.graph.version}


def test_a_promote_that_read_the_graph_just_before_it_was_pruned_stores_it_again(kit, replaced):
    assert kept_after_pruning(kit) == versions(NEW)
    kit.client.ops.promote("flow", OLD.graph.version)  # This client still has the graph in memory.
    with Client(kit.ledger.db.url) as client:
        assert client.start("flow", {}).state()["version"] == OLD.graph.version
