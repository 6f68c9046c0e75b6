"""What is running finishes, nothing new begins, and all that arrives meanwhile is kept."""

import random

import pytest
from pydantic import BaseModel, field_validator

from ledgerflow import (
    InvalidState,
    Limit,
    Retry,
    Schedule,
    UnknownWorkflow,
    Workflow,
    action,
    approval,
    each,
    guard,
    loop,
    parallel,
    sleep,
    step,
    use,
    wait_for,
)
from ledgerflow.authoring.app import App
from ledgerflow.models.stores import pauses
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.beat import deadlines, schedules
from ledgerflow.orchestrator.engine import attempts
from tests.engine.test_jobs import Remote
from tests.engine.test_unknown_outcomes import Bank, given_up
from tests.orchestrator.test_operations import deploy
from tests.support.staging import claim_next, finish


def noting(name, calls, kind=step, **options):
    def note() -> str:
        calls.append(name)
        return name

    return use(kind(note, **options) if options else kind(note), name=name)


class Scope:
    """Pauses and resumes either a run or its workflow. Unlike a `KitRun`, it runs no node."""

    def __init__(self, kit, name):
        self.client, self.name = kit.client, name

    def pause(self, run):
        self._do("pause", run)

    def resume(self, run):
        self._do("resume", run)

    def _do(self, verb, run):
        if self.name == "run":
            getattr(self.client.run(run.id), verb)(by="ana")
        else:
            getattr(self.client, verb)(workflow=run.state()["workflow"], by="ana")


@pytest.fixture(params=["run", "workflow"])
def scope(request, kit):
    return Scope(kit, request.param)


def test_what_is_running_finishes_and_is_not_handed_off(kit, scope):
    calls = []
    run = kit.start(Workflow("flow", steps=[noting("a", calls), noting("b", calls)]))
    claim = claim_next(kit)
    scope.pause(run)
    outcome = kit.execute(claim)

    def report(view):
        attempts.report(view, "a", claim.node.ticket, outcome)
        return attempts.hand_off(view, attempts.Claimant("worker"), "default", None)

    assert kit.ledger.transact(run.id, report) is None
    kit.drain()
    state = run.state()
    assert (state["status"], state["reason"], calls) == ("waiting", "paused", ["a"])
    assert (state["paused"]["by"], state["paused"]["scope"]) == ("ana", scope.name)
    assert [(n["status"], n["attempts"], n["details"]) for n in state["nodes"]][1] == ("waiting", 0, {"paused": True})
    assert [found.id for found in kit.client.select(reason="paused")] == [run.id]
    scope.resume(run)
    kit.drain()
    assert (run.result(), calls, run.state()["paused"]) == ("b", ["a", "b"], None)


def test_a_message_in_the_broker_begins_nothing_and_is_void_after_the_resume(kit, scope):
    calls = []
    run = kit.start(Workflow("flow", steps=[noting("pay", calls, action)]))
    (message,) = kit.take()
    scope.pause(run)
    assert kit.claim(message) is None
    scope.resume(run)
    assert kit.claim(message) is None
    kit.drain()
    assert (run.result(), calls) == ("pay", ["pay"])


def test_signals_and_decisions_are_kept(kit, scope):
    calls = []
    steps = [noting("a", calls), approval("check", of="a"), noting("b", calls), wait_for("go", payload=int)]
    run = kit.run(Workflow("flow", steps=steps))
    scope.pause(run)
    assert (run.status(), run.reason) == ("waiting_human", "paused")
    run.signal("go", 7)
    run.approve()
    assert calls == ["a"]
    scope.resume(run)
    kit.drain()
    assert run.result() == 7


def test_starts_are_checked_and_kept_and_go_on_in_order(kit, monkeypatch):
    monkeypatch.setattr(deadlines, "BATCH", 2)
    order = []

    class Numbered(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def positive(cls, number):
            assert number > 0
            return number

    @step
    def note(number: int) -> None:
        order.append(number)

    flow, other = (
        Workflow("flow", input=Numbered, steps=[note], limit=Limit(1)),
        Workflow("flow-2", steps=[noting("x", [])]),
    )
    kit.register(flow)
    kit.client.pause(workflow=flow)
    runs = [kit.run(flow, {"number": number}) for number in range(1, 8)]
    assert ({run.acceptance for run in runs}, order, kit.run(other).result()) == ({"accepted"}, [], "x")
    with pytest.raises(InvalidState, match="resume --workflow flow"):
        runs[0].resume()
    runs[3].pause()
    kit.client.resume(workflow=flow)
    kit.drain()
    assert (order, kit.client.paused(), runs[3].reason) == ([1, 2, 3, 5, 6, 7], {}, "paused")
    with pytest.raises(UnknownWorkflow, match="flow"):
        kit.client.pause(workflow="flwo")


def test_a_retry_waits_for_the_resume_and_loses_no_attempt(kit, scope):
    calls = []

    @step(retry=Retry(2, backoff=60))
    def flaky() -> int:
        calls.append(1)
        return 1 // (len(calls) - 1)

    run = kit.start(Workflow("flow", steps=[flaky]))
    finish(kit, claim_next(kit))
    scope.pause(run)
    kit.advance(86400)
    assert (run.status(), len(calls)) == ("waiting", 1)
    scope.resume(run)
    kit.drain()
    assert (run.result(), run.node("flaky")["attempts"]) == (1, 2)


def test_clocks_and_polls_go_on(kit, scope):
    calls, remote = [], Remote()
    job = kit.run(remote.workflow())
    steps = [parallel([sleep("nap", 60), noting("a", calls)], [wait_for("go", timeout=120)])]
    timed = kit.run(Workflow("timed", steps=steps))
    scope.pause(job)
    scope.pause(timed)
    remote.answer = 5
    kit.advance(3600)
    assert (job.result(), job.state()["paused"]) == (5, None)
    assert ([timed.node(name)["status"] for name in ("nap", "a", "go")], calls) == (
        ["succeeded", "waiting", "failed"],
        [],
    )


@pytest.mark.parametrize("done", [0, 1])
def test_a_cancel_ends_a_paused_run_with_its_clean_up(kit, scope, done):
    calls = []
    safe = guard("safe", do=[noting("work", calls)], always=[noting("tidy", calls)])
    run = kit.start(Workflow("flow", steps=[safe, noting("later", calls)]))
    for _ in range(done):
        finish(kit, claim_next(kit))
    scope.pause(run)
    kit.drain()
    run.cancel()
    assert (run.status(), calls) == ("cancelled", ["work"] * done + ["tidy"])
    with pytest.raises(InvalidState, match="already ended"):
        run.pause()


def test_a_late_result_heads_off_a_rerun_that_is_paused(kit, scope):
    bank = Bank()
    run, claim = given_up(kit, bank.workflow(reconcile=False))
    scope.pause(run)
    run.resolve("charge", happened=False)
    finish(kit, claim)
    scope.resume(run)
    kit.drain()
    assert (run.result(), bank.charges) == ("charged", 1)


def test_a_deploy_during_a_pause_can_put_a_step_before_the_held_one(kit, scope):
    calls = []
    run = kit.start(Workflow("flow", steps=[noting("pay", calls)]))
    scope.pause(run)
    kit.drain()
    deploy(kit, Workflow("flow", steps=[noting("check", calls), noting("pay", calls)]))
    assert calls == []
    scope.resume(run)
    kit.drain()
    assert (run.result(), calls) == ("pay", ["check", "pay"])


@pytest.mark.parametrize(("missed", "runs"), [("latest", 1), ("all", 5), ("skip", 0)])
def test_a_paused_workflows_ticks_count_as_missed(kit, missed, runs):
    flow, db = Workflow("flow", steps=[noting("a", [])]), kit.ledger.db
    db.skew = 1800 - db.now() % 3600
    hourly = Schedule("hourly", flow, cron="0 * * * *", missed=missed).definition
    App([flow], [hourly]).publish(kit.ledger)
    Lease(db.url, "worker", schedules=[hourly.digest]).renew()
    kit.client.pause(workflow="flow")
    db.skew += 5 * 3600
    schedules.fire_due(kit.ledger)
    assert kit.client.select().count() == 0
    kit.client.resume(workflow="flow")
    schedules.fire_due(kit.ledger)
    assert kit.client.select().count() == runs


def test_a_worker_trusts_its_copy_of_the_pauses_only_while_it_is_fresh(kit, monkeypatch):
    known, clock = pauses.KnownPauses(kit.ledger.db), [0]
    monkeypatch.setattr(pauses, "elapsed", lambda: clock[0])
    assert not known.rules_out("flow")
    known.refresh()
    assert known.rules_out("flow")
    clock[0] += pauses.TRUSTED_SECONDS
    assert not known.rules_out("flow")


@pytest.mark.parametrize("seed", range(3))
def test_pauses_at_random_moments_change_nothing_but_the_time(kit, scope, seed):
    calls, chance = [], random.Random(seed)

    @step
    def items() -> list[int]:
        return [1, 2, 3]

    inner = Workflow("inner", steps=[noting("pay", calls, action)], limit=1)
    again = loop("again", do=[noting("draft", calls)], until=lambda: calls.count("draft") == 2)
    both = parallel([again], [each("all", over="items", item="item", do=[inner], limit=2)])
    run, paused, messages = kit.start(Workflow("flow", steps=[items, both])), False, []
    while run.status() != "completed":
        if chance.random() < 0.3:
            (scope.resume if paused else scope.pause)(run)
            paused = not paused
        messages += kit.take()
        if messages and (claim := kit.claim(messages.pop(chance.randrange(len(messages))))):
            assert not paused
            finish(kit, claim)
    assert sorted(calls) == ["draft"] * 2 + ["pay"] * 3
