"""A healthy fleet: timeouts, cancels, limits, priorities and fairness, on real processes."""

import time
from itertools import accumulate

import psutil
import pytest

from ledgerflow.models.stores import processes
from tests.support.cluster import cluster, node, until
from tests.support.journal import Journal
from tests.support.staging import events

LEASE, PATIENCE = 3, 90
ROLES = (
    *["worker --queue default", "orchestrator"] * 2,
    "beat",
    "worker --queue single --concurrency 1",
    "worker --queue clogs --concurrency 2",
    "worker --queue killable --pool prefork --concurrency 2",
)


@pytest.fixture(scope="module")
def fleet():
    with cluster("tests.apps.faults", *ROLES, lease=LEASE) as running:
        running.journal = Journal(running.folder)
        # What takes long begins now, beside the other tests.
        running.slow = {workflow: start(running, workflow, workflow) for workflow in ("gated", "hangs", "runs_alone")}
        arrived(running, "gated")
        running.blocked_at = time.monotonic()
        running.slow["runs_alone"].result(PATIENCE)  # So that the fork server is up.
        running.slow["hangs_alone"] = start(running, "hangs_alone", "hangs_alone")
        yield running


def start(fleet, workflow, tag, count=0, **options):
    return fleet.client.start(workflow, {"tag": tag, "count": count}, **options)


def arrived(fleet, book, count=1):
    return until(lambda: len(found := fleet.journal.read(book)) >= count and found, PATIENCE)


def ending(run):
    return run.wait(PATIENCE), run.state()["reason"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_sync_node_is_fenced_at_its_timeout_and_its_late_result_is_dropped(fleet):
    run = start(fleet, "overruns", "overrun")
    assert ending(run) == ("failed", "timeout")
    fleet.journal.open("overrun")
    arrived(fleet, "overrun-passed")
    assert start(fleet, "gated", "overrun").result(PATIENCE) == 1
    assert (node(run, "gate")["status"], events(run, "node.succeeded")) == ("failed", [])


def test_an_async_node_is_cancelled_at_its_timeout(fleet):
    assert ending(start(fleet, "hangs_async", "async")) == ("failed", "timeout")
    assert arrived(fleet, "async", 2) == [("began",), ("ended",)]


def test_cancel_reaches_running_nodes_in_branches_sub_workflows_and_processes_of_their_own(fleet):
    run = start(fleet, "cancellable", "cancel")
    arrived(fleet, "cancel", 3)
    run.cancel()
    assert ending(run) == ("cancelled", "cancelled")
    assert fleet.journal.read("cancel")[3:] == [("ended",)] * 3
    assert {entry["status"] for entry in run.state()["nodes"]} == {"cancelled"}


def test_cancel_does_not_interrupt_a_poll_whose_answer_would_pass_for_the_remote_sides(fleet):
    run = start(fleet, "polled", "poll")
    arrived(fleet, "poll", 2)
    run.cancel()
    arrived(fleet, "poll", 3)  # The cancel has reached the node beside it.
    fleet.journal.open("poll")
    assert (run.wait(PATIENCE), node(run, "build")["status"]) == ("cancelled", "succeeded")


def test_the_next_run_starts_when_the_holder_of_a_limit_of_one_is_cancelled(fleet):
    holder = start(fleet, "limited_run", "holder")
    arrived(fleet, "holder")
    fleet.journal.open("waiter")
    waiter = start(fleet, "limited_run", "waiter")
    assert start(fleet, "gated", "waiter").result(PATIENCE) == 1  # A later run has come and gone.
    assert waiter.status() == "pending"
    holder.cancel()
    fleet.journal.open("holder")
    assert (waiter.result(PATIENCE), holder.status()) == (2, "cancelled")


def test_a_limit_holds_across_two_orchestrators_and_two_workers(fleet):
    runs = [start(fleet, "crowded", "crowd", tenant=str(index % 4)) for index in range(40)]
    assert {run.wait(PATIENCE) for run in runs} == {"completed"}
    assert 1 < max(accumulate(change for (change,) in fleet.journal.read("crowd"))) <= 3


@pytest.mark.parametrize("advantage", [{"priority": 5}, {"tenant": "small"}], ids=["priority", "tenant"])
def test_one_run_gets_past_a_long_backlog(fleet, advantage):
    tag = f"line-{next(iter(advantage))}"
    backlog = fleet.client.start_many("lined_up", [{"tag": tag}] * 60)
    arrived(fleet, tag)
    start(fleet, "lined_up", tag, 1, **advantage)
    fleet.journal.open(tag)
    assert {run.wait(PATIENCE) for run in backlog} == {"completed"}
    assert arrived(fleet, tag, 61).index((1,)) <= 6  # One was running, and each orchestrator may have queued some.


def test_prefork_kills_a_node_and_its_programs_at_the_timeout(fleet):
    assert ending(fleet.slow["hangs_alone"]) == ("failed", "timeout")
    (pids,) = fleet.journal.read("hangs_alone")
    until(lambda: all(map(is_gone, pids)))
    assert start(fleet, "runs_alone", "afterwards").result(PATIENCE) == 1


def test_a_clogged_worker_replaces_itself(fleet):
    assert ending(fleet.slow["hangs"]) == ("failed", "timeout")
    ((pid,),) = fleet.journal.read("hangs")
    clogged = events(fleet.slow["hangs"], "node.started")[0]["data"]["worker"]
    until(lambda: any(one.pid == pid and one.id != clogged for one in processes.alive(fleet.db)), PATIENCE)
    assert start(fleet, "unclogged", "afterwards").result(PATIENCE) == 1


def test_a_healthy_step_that_blocks_for_three_leases_runs_once(fleet):
    time.sleep(max(0, fleet.blocked_at + 3 * LEASE - time.monotonic()))
    fleet.journal.open("gated")
    assert fleet.slow["gated"].result(PATIENCE) == 1
    assert len(fleet.journal.read("gated")) == 1
