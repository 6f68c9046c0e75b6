"""On a real worker, a node that blocks the event loop or holds the GIL is its own run's problem."""

import contextlib
import os
import signal

import psutil
import pytest

from ledgerflow.models.stores import processes
from ledgerflow.testing.endpoint import ScriptedEndpoint
from tests.support.cluster import cluster, node, until
from tests.support.journal import Journal
from tests.support.staging import events

APP, LEASE, PATIENCE = "tests.apps.execution", 3, 90


@pytest.fixture(scope="module")
def fleet():
    with ScriptedEndpoint("Hello.") as model:
        env = {"OPENAI_BASE_URL": model.url, "LEDGERFLOW_MODEL": "scripted"}
        with cluster(APP, "worker", "orchestrator", env=env, lease=LEASE) as running:
            running.journal = Journal(running.folder)
            (running.worker,) = running.running("worker")
            yield running


def start(fleet, workflow, **input):
    return fleet.client.start(workflow, input)


def arrived(fleet, book, count=1):
    return until(lambda: len(Journal(fleet.folder).read(book)) >= count, PATIENCE)


def workers(fleet):
    return [process for process in processes.alive(fleet.db) if process.role == "worker"]


def companion_of(worker):
    def found():
        children = psutil.Process(worker.pid).children()
        with contextlib.suppress(psutil.NoSuchProcess):
            return [one for one in children if "ledgerflow.worker.process.companion" in one.cmdline()]

    return until(found)[0]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_attempt_starts_from_the_context_that_the_import_left(fleet):
    assert [fleet.client.start("contexts").result(PATIENCE) for _ in range(2)] == [["imported", 5] * 3] * 2


def test_an_async_action_that_timed_out_is_not_repeated_while_its_thread_runs(fleet):
    run = start(fleet, "pay_in_thread")
    until(lambda: events(run, "node.reconciled"), PATIENCE)
    fleet.journal.open("bank")
    assert (run.result(PATIENCE), len(fleet.journal.read("bank"))) == ("found", 1)


def test_a_blocking_async_step_holds_up_neither_model_calls_nor_later_async_nodes(fleet):
    pid = fleet.worker.pid
    assert start(fleet, "where").result(PATIENCE) == pid
    culprit = start(fleet, "blocks", tag="blocking")
    arrived(fleet, "blocking")
    bystander, asking = start(fleet, "where"), start(fleet, "greet")
    assert asking.result(PATIENCE) == "Hello."
    elsewhere = bystander.result(PATIENCE)
    assert (elsewhere != pid, node(bystander, "where")["attempts"]) == (True, 1)
    until(lambda: fleet.journal.read("closed") == [(elsewhere,)])

    name = "tests.apps.execution.blocks"
    until(lambda: workers(fleet)[0].blocking == [name])
    assert "blocking_async" in [finding["code"] for finding in fleet.client.ops.doctor()]
    assert f"{name} is blocking the event loop" in fleet.logs()
    fleet.journal.open("blocking")
    assert culprit.result(PATIENCE) == pid
    until(lambda: start(fleet, "where").result(PATIENCE) == pid)
    assert start(fleet, "blocks", tag="blocking").result(PATIENCE) != pid


def test_a_step_that_holds_the_gil_for_two_leases_costs_no_lease_and_no_result(fleet):
    first = companion_of(fleet.worker)
    first.kill()  # The worker starts another.
    before, payments = workers(fleet)[0].id, [start(fleet, "pay", tag="held") for _ in range(3)]
    arrived(fleet, "held", 3)
    until(lambda: companion_of(fleet.worker) != first)
    hog = start(fleet, "hog", tag="held", seconds=2 * LEASE)
    arrived(fleet, "held-hog")
    fleet.journal.open("held")
    assert [run.wait(PATIENCE) for run in (*payments, hog)] == ["completed"] * 4
    assert [worker.id for worker in workers(fleet)] == [before]


def test_a_worker_closes_its_shared_resources_as_it_stops(fleet):
    until(lambda: start(fleet, "where").result(PATIENCE) == fleet.worker.pid)
    companion = companion_of(fleet.worker)
    fleet.worker.terminate()
    assert fleet.worker.wait(PATIENCE) == 0
    assert (fleet.journal.read("closed")[-1], has_ended(companion)) == ((fleet.worker.pid,), True)


def test_the_companion_keeps_no_lease_for_a_paused_worker_and_ends_with_a_killed_one(fleet):
    (worker,) = fleet.start("worker", env={"LEDGERFLOW_LEASE_SECONDS": "1"})
    companion = companion_of(worker)
    os.kill(worker.pid, signal.SIGSTOP)
    until(lambda: worker.pid not in [one.pid for one in workers(fleet)], 5 * LEASE)
    os.kill(worker.pid, signal.SIGKILL)
    until(lambda: has_ended(companion))


@pytest.mark.slow
def test_a_worker_that_holds_the_gil_for_good_loses_its_lease_and_is_then_killed():
    with cluster(APP, "worker", "orchestrator", lease=1) as fleet:
        (worker,) = fleet.running("worker")
        start(fleet, "hog", tag="for-good", seconds=3600)
        until(lambda: not workers(fleet), PATIENCE)
        assert worker.alive()
        assert worker.wait(PATIENCE) == -signal.SIGKILL
        assert "has held the GIL for 30 s" in fleet.logs()


@pytest.mark.slow
def test_a_worker_whose_event_loop_stays_blocked_starts_afresh():
    with cluster(APP, "worker", "orchestrator", lease=2) as fleet:
        (before,) = workers(fleet)
        assert start(fleet, "never_returns").wait(PATIENCE) == "failed"
        until(lambda: any(one.id != before.id and one.status == "alive" for one in workers(fleet)), PATIENCE)
        assert start(fleet, "where").result(PATIENCE) == before.pid


@pytest.mark.slow
def test_async_attempts_wait_for_the_loop_if_the_app_cannot_be_imported_again():
    with cluster(APP, "worker", "orchestrator", env={"IMPORTS_ONCE": "1"}) as fleet:
        start(fleet, "blocks", tag="blocking")
        arrived(fleet, "blocking")
        bystander = start(fleet, "where")
        until(lambda: "could not be imported a second time" in fleet.logs(), PATIENCE)
        Journal(fleet.folder).open("blocking")
        assert (bystander.result(PATIENCE), node(bystander, "where")["attempts"]) == (workers(fleet)[0].pid, 1)
