"""A fork and its source never repeat each other's actions unasked, and neither undoes what the other relies on."""

import threading

import pytest

from ledgerflow import AlreadyDecided, InvalidState, action, approval, each, parallel, sleep, use, wait_for
from ledgerflow.orchestrator.engine.controls import forks
from tests.support.cluster import until
from tests.support.helpers import events, fail, flow, node
from tests.support.staging import at_once


@pytest.fixture
def log():
    return []


@pytest.fixture
def pay(log):
    def refund() -> None:
        log.append("refund")

    @action(compensate=refund)
    def pay() -> None:
        log.append("pay")

    return pay


def test_one_approval_does_not_count_in_a_live_run_and_its_fork(kit, pay, log):
    run = kit.run(flow(node("offer"), approval("review"), sleep("cool_off", 60), pay))
    run.approve()
    with pytest.raises(InvalidState, match="Cancel it"):
        run.fork("cool_off")
    run.cancel()
    run.fork("cool_off")
    kit.advance(61)
    assert log == ["pay"]


def test_no_automatic_rollback_undoes_what_a_fork_relies_on(kit, pay):
    run = kit.run(flow(pay, approval("review"), options={"rollback": "auto"}))
    with pytest.raises(InvalidState, match="Cancel it"):
        run.fork("review")


def test_a_fork_takes_the_place_of_a_failed_source(kit, pay, log):
    run = kit.run(flow(node("price", fail), pay))
    kit.replace("price", 1)
    fork = run.fork("price")
    for go_on in (run.retry, lambda: run.skip("price"), lambda: run.supply("price", 1)):
        with pytest.raises(InvalidState, match=fork.id):
            go_on()
    assert [event["data"]["fork"] for event in events(run, "run.forked")] == [fork.id]
    assert (log, run.node("price")["repairs"]) == (["pay"], [])


def test_a_live_run_is_forked_and_goes_on_if_no_approval_is_shared(kit, pay, log):
    run = kit.run(flow(node("offer"), approval("review"), sleep("cool_off", 60), pay))
    run.approve()
    fork = run.fork("review")
    kit.advance(61)
    assert (run.status(), fork.status(), log) == ("completed", "waiting_human", ["pay"])


def test_an_action_that_nobody_approves_does_not_run_in_both_a_live_run_and_its_fork(kit, pay, log):
    run = kit.run(flow(node("offer"), sleep("cool_off", 60), pay, wait_for("receipt")))
    with pytest.raises(InvalidState, match="both it and the fork would go on to run 'pay'"):
        run.fork("offer")
    kit.advance(61)
    assert (run.fork("receipt").status(), log) == ("waiting", ["pay"])


def test_an_approval_still_to_come_beside_the_forks_path_is_not_shared(kit, pay):
    later = [wait_for("papers"), node("offer"), approval("review")]
    run = kit.run(flow(parallel(node("price"), later), pay))
    with pytest.raises(InvalidState, match="'review' would count in both"):
        run.fork("price")


def test_a_source_is_repaired_once_its_fork_has_ended_without_acting_and_then_the_fork_is_not(kit, pay, log):
    run = kit.run(flow(node("price", fail), wait_for("go"), node("tax", fail), pay))
    kit.replace("price", 1)
    fork = run.fork("price")
    with pytest.raises(InvalidState, match="has not ended"):
        run.retry()
    fork.signal("go")
    assert fork.status() == "failed"
    run.retry()
    for go_on in (fork.retry, lambda: fork.fork("tax")):
        with pytest.raises(InvalidState, match=f"{run.id} was repaired"):
            go_on()
    assert (run.status(), log) == ("waiting", [])


def test_the_actions_of_a_forks_fork_hold_the_source_back_until_they_are_rolled_back(kit, pay, log):
    run = kit.run(flow(node("price", fail), pay))
    first = run.fork("price")
    kit.replace("price", 1)
    second = first.fork("price")
    with pytest.raises(InvalidState, match=second.id):
        run.retry()
    second.rollback()
    run.retry()
    assert log == ["pay", "refund", "pay"]


def test_what_was_shown_is_forked_once(kit, pay, log):
    run = kit.run(flow(node("price"), pay))
    shown = run.node("pay")["shown"]
    fork = run.fork("pay", shown=shown, key="once")
    assert run.fork("pay", shown=shown, key="once").id == fork.id
    with pytest.raises(AlreadyDecided):
        run.fork("pay", shown=shown)
    assert log == ["pay", "pay"]


@pytest.mark.parametrize("rival", ["fork", "fork of a failed fork", "retry of a failed fork"])
def test_a_rollback_and_a_new_reliance_on_its_actions_do_not_both_win(kit, pay, monkeypatch, rival):
    source = kit.client.run(kit.run(flow(pay, node("ship", fail))).id)
    run = source if rival == "fork" else source.fork("ship")
    kit.drain()
    looked, ended, relying_on = threading.Event(), threading.Event(), forks.relying_on

    def look_and_linger(*args):
        found = relying_on(*args)
        looked.set()
        until(lambda: ended.is_set() or kit.client.session.db.query("SELECT FROM pg_locks WHERE NOT granted"))
        return found

    def rely():
        looked.wait(30)
        try:
            return run.retry() if rival.startswith("retry") else run.fork("ship")
        finally:
            ended.set()

    monkeypatch.setattr(forks, "relying_on", look_and_linger)
    assert sum(isinstance(one, InvalidState) for one in at_once(source.rollback, rely)) == 1


@pytest.mark.parametrize("repair", [("retry",), ("skip",), ("supply", None)], ids=lambda repair: repair[0])
def test_a_live_run_does_not_repair_an_action_that_its_fork_has_done(kit, log, repair):
    outcomes = [lambda: log.append("pay")] * 2 + [fail]
    pay = use(action(lambda: outcomes.pop()()), name="pay")
    run = kit.run(flow(parallel(pay, wait_for("go", payload=int))))
    fork, (control, *output) = run.fork("pay"), repair
    for _ in ("while the fork is live", "once it has ended"):
        with pytest.raises(InvalidState, match=f"Run {fork.id} is a fork"):
            getattr(run, control)("pay", *output)
        assert (log, run.controls("pay")["pay"]) == (["pay"], ["fork"])
        if fork.status() != "completed":
            fork.signal("go", 1)


def test_a_live_run_does_not_retry_the_step_before_an_action_that_its_fork_has_done(kit, pay, log):
    outcomes = [lambda: None] * 2 + [fail, lambda: None]
    items = each("all", over=lambda: [1, 2], item="one", do=[node("price", lambda: outcomes.pop()()), pay], limit=1)
    run = kit.run(flow(parallel(items, wait_for("go", payload=int))))
    fork = run.fork("all[1]/price")
    with pytest.raises(InvalidState, match=fork.id):
        run.retry("all")
    assert log == ["pay", "pay"]


def test_a_live_run_that_repairs_an_action_takes_the_place_of_its_failed_fork(kit, log):
    outcomes = [lambda: log.append("pay")] * 2 + [fail] * 2
    pay = use(action(lambda: outcomes.pop()()), name="pay")
    run = kit.run(flow(parallel(pay, wait_for("go", payload=int))))
    fork = run.fork("pay")
    fork.signal("go", 1)
    run.retry("pay")
    with pytest.raises(InvalidState, match="was repaired after this fork"):
        fork.retry()
    assert log == ["pay"]


def test_a_live_run_beside_its_fork_repairs_a_branch_that_has_no_action(kit, pay, log):
    run = kit.run(flow(pay, parallel(node("price", fail), wait_for("go", payload=int))))
    run.fork("price")
    run.skip("price")
    run.signal("go", 1)
    assert (run.status(), log) == ("completed", ["pay"])
