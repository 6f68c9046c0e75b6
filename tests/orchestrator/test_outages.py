"""Trouble in Postgres, or in a host's clock, costs only time."""

import time

import psycopg
import pytest
from alembic import command

from ledgerflow import Client, LedgerUnavailable, Workflow, approval, step
from ledgerflow.common import outages
from ledgerflow.models.postgres import clock, database
from ledgerflow.models.postgres.identity import ledger_id
from ledgerflow.models.schema import migrate
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.stack import Postgres, scratch_folder
from ledgerflow.testing.kit import Kit
from tests.chaos.servers import read_only
from tests.models.test_set_aside import locking, locking_nodes, refusing
from tests.support.cluster import cluster, until
from tests.support.journal import Journal
from tests.support.staging import claim_next

THREADS = 8


@step
def draft() -> str:
    return "draft"


reviewed = Workflow("reviewed", steps=[draft, approval("review", timeout=45 * 60)])


def provoke(db, sqlstate):
    db.query(f"DO 'BEGIN RAISE SQLSTATE ''{sqlstate}''; END'")


@pytest.mark.parametrize("sqlstate", ["08006", "25006", "40001", "40P01", "53100", "53300", "55P03", "57014", "57P01"])
def test_an_error_that_passes_is_named_to_clients_as_such(kit, sqlstate):
    with pytest.raises(LedgerUnavailable, match=sqlstate):
        provoke(kit.ledger.db, sqlstate)


@pytest.mark.parametrize("sqlstate", ["22003", "23514", "54000", "P0001", "XX001"])
def test_any_other_error_belongs_to_its_row(kit, sqlstate):
    with pytest.raises(psycopg.Error) as refusal:
        provoke(kit.ledger.db, sqlstate)
    assert not outages.passes(refusal.value)


def test_a_result_that_waited_out_an_outage_is_not_timed_out_first(kit):
    run, claim = kit.start(reviewed), claim_next(kit)
    kit.ledger.db.skew += 3600
    with read_only(kit.ledger.db.url):
        kit.ledger.db.close()  # New connections are read-only at once.
        for _ in range(2):
            with pytest.raises(LedgerUnavailable, match="25006"):
                deadlines.fire_timers(kit.ledger)
    assert deadlines.fire_timers(kit.ledger) == 0
    kit.report(claim, kit.execute(claim))
    assert run.state()["nodes"][0]["status"] == "succeeded"


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_changes_nothing(kit, monkeypatch, step):
    run, wall = kit.run(reviewed), time.time
    monkeypatch.setattr(time, "time", lambda: wall() + step)
    assert deadlines.fire_timers(kit.ledger) == 0
    assert kit.ledger.db.now() == pytest.approx(wall(), abs=60)
    run.approvals()[0].approve()
    assert run.status() == "completed"


def test_a_host_whose_clocks_stood_still_asks_the_database(kit, monkeypatch):
    before, elapsed = kit.ledger.db.now(), clock.elapsed
    for module in (clock, database):
        monkeypatch.setattr(module, "elapsed", lambda: elapsed() - 3600)
    assert kit.ledger.db.now() == pytest.approx(before, abs=60)


@pytest.mark.parametrize(
    ("query", "said"), [("pgbouncer=true", "'pgbouncer'"), ("sslmode=prefer&schema=x", "'schema'")]
)
def test_a_parameter_that_postgres_lacks_is_named(query, said):
    with pytest.raises(LedgerUnavailable, match=said) as refusal:
        database.connect(f"postgresql://me:hunter2@127.0.0.1/db?{query}")
    assert "hunter2" not in str(refusal.value)


def test_a_postgres_that_is_too_old_is_refused(ledgerflow_database_url, monkeypatch):
    monkeypatch.setattr(database, "OLDEST_POSTGRES", 99)
    with pytest.raises(LedgerUnavailable, match="Upgrade it to 99"):
        database.connect(ledgerflow_database_url)


def test_a_first_ledger_migrates_with_its_runs_and_a_newer_one_is_waited_for(monkeypatch):
    with scratch_folder() as folder, Postgres(folder, settings={"fsync": "off"}) as postgres:
        url, other = postgres.url, postgres.create_database("other")
        migrate.migrate(other)
        with Kit(other) as kit:
            run_id, other_id = kit.run(reviewed).id, ledger_id(kit.ledger.db)
            assert ledger_id(kit.ledger.db) == other_id
        with migrate.engine(url).begin() as connection:
            connection.exec_driver_sql("CREATE SCHEMA ledgerflow")
            command.upgrade(migrate.alembic_config(connection), "0001")
        with database.connect(other) as source, database.connect(url) as target:
            for table in ("graphs", "workflows", "runs", "nodes", "events"):
                columns = ", ".join(one.name for one in target.execute(f"TABLE ledgerflow.{table}").description)
                with source.cursor().copy(f"COPY ledgerflow.{table} ({columns}) TO STDOUT") as rows:
                    data = b"".join(rows)
                with target.cursor().copy(f"COPY ledgerflow.{table} FROM STDIN") as rows:
                    rows.write(data)
        with Client(url) as client, database.connect(url) as conn:
            assert "pending_migration" in [finding["code"] for finding in client.ops.doctor()]
            migrate.migrate(url)
            assert ledger_id(client.session.db) != other_id
            monkeypatch.setattr(clock, "CHECK_SECONDS", 0)
            conn.execute("UPDATE ledgerflow.alembic_version SET version_num = '9999'")
            with pytest.raises(LedgerUnavailable, match="A newer release"):
                client.run(run_id).status()
            conn.execute("UPDATE ledgerflow.alembic_version SET version_num = %s", (database.SCHEMA_REVISION,))
            client.run(run_id).approvals()[0].approve(by="ana")
            assert client.run(run_id).status() == "completed"


@pytest.fixture(scope="module")
def fleet():
    with cluster("tests.apps.outages", f"worker --concurrency {THREADS}", "orchestrator", "beat", lease=10) as running:
        yield running
        assert all(child.alive() for child in running.stack.children)


def under_way(fleet, gate, *workflows):
    runs = [fleet.client.start(workflow, {"gate": gate}) for workflow in workflows]
    until(lambda: len(Journal(fleet.folder).read(gate)) == len(runs))
    return runs


def test_results_are_kept_while_postgres_is_read_only(fleet):
    runs, journal = under_way(fleet, "read-only", "payment", "total"), Journal(fleet.folder)
    with read_only(fleet.stack.database_url):
        until(lambda: "database_read_only" in [finding["code"] for finding in fleet.client.ops.doctor()])
        journal.open("read-only")
        until(lambda: "Waiting for the ledger" in fleet.logs())
        with pytest.raises(LedgerUnavailable, match="25006"):
            fleet.client.start("quick")
        assert runs[0].status() == "running"
    assert [run.result(30) for run in runs] == ["paid", "added"]
    assert len(journal.read("read-only")) == 2


@pytest.mark.parametrize("lock", [locking, locking_nodes])
def test_a_result_waits_for_its_locked_run_and_no_other_does(fleet, lock):
    (run,), journal = under_way(fleet, lock.__name__, "payment"), Journal(fleet.folder)
    with lock(fleet.db, run):
        journal.open(lock.__name__)
        until(lambda: f"Run {run.id} could not be written in time" in fleet.logs())
        assert fleet.client.start("quick").result(30) == "pong"
    assert run.result(30) == "paid"
    assert len(journal.read(lock.__name__)) == 1


def test_a_locked_fan_out_does_not_keep_all_of_a_workers_threads(fleet):
    under_way(fleet, "busy", *["total"] * THREADS)  # So that nothing of the next run is claimed before it is locked.
    run = fleet.client.start("wide")
    with locking(fleet.db, run):
        Journal(fleet.folder).open("busy")
        assert fleet.client.start("quick").result(30) == "pong"
    assert run.wait(30) == "completed"


def test_a_payment_that_cannot_be_recorded_is_shown_and_recorded_later(fleet):
    (run,), journal = under_way(fleet, "refused", "payment"), Journal(fleet.folder)
    with refusing(fleet.db, run, "status = 'succeeded'"):
        journal.open("refused")
        (entry,) = until(fleet.client.ops.set_aside)
        assert (entry["run_id"], entry["path"]) == (run.id, "pay")
        assert "Its result is kept" in entry["message"]
        assert fleet.client.start("quick").result(30) == "pong"
    assert fleet.client.ops.retry_set_aside() == 1
    assert run.result(30) == "paid"
    assert len(journal.read("refused")) == 1
