"""Causes of failure, and retrying or cancelling a whole selection."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from ledgerflow import AsyncClient, Fail, Workflow, action, approval, each, wait_for
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.ledger import backlog
from ledgerflow.models.queries import failures
from ledgerflow.orchestrator.engine.controls import bulk
from tests.support.command import Command
from tests.support.helpers import events, fail, flow, node


class Provider:
    def __init__(self):
        self.is_down, self.calls = True, []

        def call(n: int) -> int:
            self.calls.append(n)
            if self.is_down:
                raise Fail("down", "The provider is down.")
            return n

        self.flow = flow(node("first"), node("call", call), n=int)

    def fail(self, kit, count, **options):
        kit.register(self.flow)
        runs = kit.client.start_many("flow", [{"n": n} for n in range(count)], **options)
        kit.drain()
        self.calls.clear()
        return runs


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(bulk, "RUNS_AT_ONCE", 2)
    monkeypatch.setattr(bulk, "IDS_AT_ONCE", 4)
    return Provider()


def retries(runs):
    return [len(events(run, "node.retried")) for run in runs]


def left(report):
    return {one.code: one.count for one in report.left}


def test_causes_group_failures_by_workflow_node_and_reason(kit, provider):
    runs = provider.fail(kit, 3)
    items = Workflow("items", steps=[node("list", lambda: [1, 2]), each("all", over="list", do=[node("one", fail)])])
    broken = kit.run(items)
    kit.run(Workflow("waits", steps=[wait_for("go")])).cancel()
    large, small = kit.client.select().causes()
    assert (large.workflow, large.node, large.reason, large.count) == ("flow", "call", "down", 3)
    assert (large.example, large.message) == (runs[-1].id, "The provider is down.")
    assert (large.first_at, large.last_at) == (runs[0].state()["ended_at"], runs[-1].state()["ended_at"])
    assert (small.node, small.reason, small.example) == ("one", "broken", broken.id)
    assert kit.client.select(workflow="items").causes() == [small]
    assert list(kit.client.select(node="one")) == [broken]
    kit.client.run(broken.id).retry()
    assert kit.client.select(node="one").count() == 0


def test_doctor_and_the_metrics_notice_a_surge_until_it_is_repaired(kit, provider):
    def surges():
        return [one["message"] for one in kit.client.ops.doctor() if one["code"] == "failure_surge"]

    provider.fail(kit, 9)
    assert surges() == []
    provider.fail(kit, 1)
    (message,) = surges()
    assert "ledgerflow retry --workflow flow --node call --reason down" in message
    metrics = kit.client.ops.metrics()
    assert 'ledgerflow_recent_failures{node="call",reason="down",workflow="flow"} 10.0' in metrics
    assert 'ledgerflow_failure_surge{workflow="flow"} 10.0' in metrics
    kit.ledger.db.query("UPDATE ledgerflow.runs SET ended_at = ended_at - interval '8 hours'")
    assert len(surges()) == 1
    kit.client.select(reason="down").retry()
    assert surges() == []


@pytest.mark.parametrize(
    ("failed_now", "started_now", "failed_before", "started_before", "is_surge"),
    [
        (800, 100_000, 0, 10**6, True),  # A new cause, however small its share.
        (20, 1000, 3400, 168_000, False),  # The usual 2%.
        (200, 10_000, 3400, 168_000, False),  # The same, in a busy hour.
        (100, 1000, 3400, 168_000, True),
        (900, 1000, 90_000, 168_000, True),  # An outage that has lasted for days.
        (10, 1000, 0, 0, False),
        (60, 1000, 0, 0, True),
    ],
)
def test_a_surge_is_an_unusual_share_of_the_runs(failed_now, started_now, failed_before, started_before, is_surge):
    assert failures._is_unusual(failed_now, failed_before, started_now, started_before) == is_surge


def test_a_run_that_started_long_before_it_failed_is_found_by_when_it_failed(kit):
    late = flow(wait_for("go"), node("call", fail))
    long_ago, lately = kit.run(late), kit.run(late)
    long_ago.signal("go")
    kit.drain()
    kit.advance(2 * 86400)
    outage = datetime.fromtimestamp(kit.ledger.db.now() - 60, UTC)
    lately.signal("go")
    kit.drain()
    assert (long_ago.status(), list(kit.client.select(failed_since=outage))) == ("failed", [lately])
    command = Command(kit.database_url)
    assert "Left out: 1 " in command("failures", "--since", outage.isoformat()).stderr
    assert lately.id[-12:] in command("failures", "--failed-since", outage.isoformat()).stdout
    assert kit.client.select(failed_since=outage).retry().done == 1


def test_a_retry_takes_each_run_once_even_if_it_fails_again_meanwhile(kit, provider):
    runs, seen = provider.fail(kit, 7), []
    report = kit.client.select(status="failed").retry(by="ana", progress=lambda r: (seen.append(r.done), kit.drain()))
    assert (report.done, report.refused, seen) == (7, 0, [0, 2, 4, 6, 7])
    assert sorted(provider.calls) == list(range(7))
    assert {events(run, "node.retried")[0]["data"]["by"] for run in runs} == {"ana"}


def test_an_interrupted_retry_is_repeated_with_only_the_rest(kit, provider):
    runs, failed = provider.fail(kit, 5), kit.client.select(reason="down")
    shown = failed.preview("retry").shown

    def interrupt(report):
        if report.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        failed.retry(shown=shown, progress=interrupt)
    later = provider.fail(kit, 1)
    report = failed.retry(shown=shown)
    assert (report.done, left(report)) == (3, {"changed": 3})
    assert retries(runs + later) == [1, 1, 1, 1, 1, 0]


def test_two_operators_at_once_retry_each_run_once(kit, provider):
    runs, failed = provider.fail(kit, 6), kit.client.select(status="failed")
    other = []

    def meanwhile(report):
        if report.done == 2 and not other:  # Two more have been listed, and not yet changed.
            other.append(failed.retry(shown=report.shown).done)
            kit.drain()

    assert (failed.retry(progress=meanwhile).done, other) == (2, [4])
    assert retries(runs) == [1] * 6


def test_it_says_what_it_left_and_settles_no_unknown_outcome(kit):
    sent = []

    @action
    def send() -> None:
        sent.append(1)
        raise TimeoutError

    @action(idempotent=True, compensate=lambda: None)
    def book() -> None: ...

    unknown = kit.run(Workflow("sends", steps=[send]))
    books = Workflow("books", steps=[book, node("then", fail)])
    undone, plain = kit.run(books), kit.run(books)
    undone.rollback()
    kit.run(flow(node("fine")))
    report = kit.client.select().retry()
    assert (report.done, left(report)) == (1, {"unknown_outcome": 1, "rolled_back": 1, "not_failed": 1})
    assert report.done + report.refused == kit.client.select().count()
    assert {one.code: one.example for one in report.left}["unknown_outcome"] == unknown.id
    assert kit.client.select(workflow="sends").cancel().done == 1
    kit.drain()
    assert (sent, unknown.node("send")["status"], retries([undone, plain])) == ([1], "unknown", [0, 1])


@pytest.mark.parametrize("paused", [False, True])
def test_retried_runs_go_behind_live_work_and_leave_it_threads(kit, provider, paused):
    provider.fail(kit, 20, priority=1000)
    kit.client.select(status="failed").retry()
    if paused:
        kit.client.pause("flow")
        kit.drain()
        assert kit.client.select(status="waiting").count() == 20
        kit.client.resume("flow")
    fresh = kit.client.start("flow", {"n": 99}, priority=-1000)
    with kit.ledger.db.connection() as conn:
        route, now = f"{provider.flow.graph.version}:default", kit.ledger.db.now()
        live, retried = backlog.fair_queues(conn, [backlog.start_of(route)], 10)
        assert live.rank < retried.rank
        assert [row.run_id for row in backlog.take(conn, {live: 20}, now, now + 5)] == [fresh.id]
        assert len(backlog.take(conn, {retried: 20}, now, now + 5)) == 16


def test_a_cancel_leaves_ended_runs_and_those_that_began_after_the_count(kit):
    asks = flow(approval("ok", of="n"), n=int)
    ended, *waiting = [kit.run(asks, {"n": n}) for n in range(3)]
    ended.approve()
    runs = kit.client.select(workflow="flow")
    plan, late = runs.preview("cancel"), kit.run(asks, {"n": 9})
    assert (plan.eligible, plan.done) == (2, 0)
    report = runs.cancel(shown=plan.shown)
    assert (report.done, left(report)) == (2, {"ended": 1, "changed": 1})
    assert [run.status() for run in (*waiting, late)] == ["cancelled", "cancelled", "waiting_human"]
    assert runs.cancel(shown=plan.shown).done == 0


@pytest.mark.parametrize("options", [{"shown": "x"}, {"limit": 0}, {"cursor": "x"}, {"add_budget": {}}])
def test_a_bad_option_changes_nothing(kit, provider, options):
    runs = provider.fail(kit, 1)
    with pytest.raises(InvalidInput):
        kit.client.select().retry(**options)
    assert retries(runs) == [0]


def test_cancelling_the_task_stops_an_async_retry(kit, provider):
    runs, paused, resume = provider.fail(kit, 6), threading.Event(), threading.Event()

    async def main():
        async with AsyncClient(kit.database_url) as client:
            failed = client.select(status="failed")
            assert [run.id async for run in failed] == [run.id for run in reversed(runs)]
            assert (await failed.count(), (await failed.causes())[0].count) == (6, 6)
            task = asyncio.create_task(failed.retry(progress=lambda r: r.done and (paused.set(), resume.wait())))
            await asyncio.to_thread(paused.wait)
            task.cancel()
            await asyncio.wait([task])
            resume.set()

    asyncio.run(main())  # It waits for the thread.
    assert sum(retries(runs)) == 4


def test_the_commands_show_the_count_and_ask_first(kit, provider):
    runs, command = provider.fail(kit, 3, labels={"region": "eu west"}), Command(kit.database_url)
    listed = command("failures", "--label", "region=eu west")
    assert runs[-1].id[-12:] in listed.stdout
    assert "retry --label 'region=eu west' --workflow flow --node call --reason down" in listed.stderr
    assert command.json("failures", "--since", "1d")[0]["count"] == 3
    assert "retry 3 runs" in command("retry", "--reason", "down", code=6).stderr
    assert "Would retry 3 runs" in command("retry", "--reason", "down", "--dry-run").stdout
    for wrong in (["retry", "--yes"], ["cancel", "--yes"], ["retry", runs[0].id, "--reason", "down"]):
        command(*wrong, code=2)
    assert retries(runs) == [0, 0, 0]
    assert "Retried 3 runs." in command("retry", "--reason", "down", "--yes").stdout
    assert "No run to retry." in command("retry", "--reason", "down", "--yes").stdout
    assert command.json("cancel", "--workflow", "flow", "--yes")["done"] == 3
    assert command("runs", "--status", "cancelled", "--count").stdout == "3\n"
