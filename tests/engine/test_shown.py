"""A control acts only on what was shown."""

import pytest

from ledgerflow import AlreadyDecided, InvalidInput, action, agent, each, first, job, loop, parallel, sleep, wait_for
from ledgerflow.testing.script import tool_call
from tests.engine.test_waits import Even
from tests.support.helpers import fail, flow, impatient, node, statuses


def assert_stale(run, control, *args, **how):
    before = run.events()
    with pytest.raises(AlreadyDecided, match="changed since it was shown"):
        control(*args, **how)
    assert run.events() == before


def test_a_verdict_on_one_unknown_outcome_does_not_settle_the_next(kit):
    charges = []

    @action
    def charge() -> str:
        charges.append(1)
        raise TimeoutError

    run = kit.run(flow(charge))
    (seen,) = kit.client.unknowns()
    whole = run.state()["shown"]
    assert seen["shown"] == run.node("charge")["shown"] == run.state()["nodes"][0]["shown"]
    run.resolve("charge", happened=False, shown=seen["shown"])
    assert_stale(run, run.resolve, "charge", happened=False, shown=seen["shown"])
    assert_stale(run, run.cancel, shown=whole)
    assert len(charges) == 2
    with pytest.raises(InvalidInput, match="shown="):
        run.resolve("charge", happened=False, shown=seen)


def test_a_repair_of_one_failure_does_not_apply_to_the_next(kit):
    run = kit.run(flow(each("all", over=lambda: [1], do=node("broken", fail))))
    path = "all[0]/broken"
    whole, block, seen = run.state()["shown"], run.node("all")["shown"], run.node(path)["shown"]
    run.retry(shown=whole)
    assert_stale(run, run.retry, shown=whole)
    assert_stale(run, run.rollback, shown=whole)
    assert_stale(run, run.retry, "all", shown=block)
    assert_stale(run, run.supply, path, None, shown=seen)
    for control in (run.retry, run.skip, kit.client.run(run.id).fork):
        assert_stale(run, control, path, shown=seen)
    run.skip(path, shown=run.node(path)["shown"])
    assert run.status() == "completed"


def test_a_signal_for_one_round_neither_books_the_next_nor_is_kept(kit):
    run = kit.run(flow(loop("all", do=[wait_for("slot", payload=int), sleep("nap", 5)], until=lambda: False)))
    seen = run.node("slot")["shown"]
    for _ in range(2):
        run.signal("slot", 1, key="once", shown=seen)
    assert_stale(run, run.signal, "slot", 2, shown=seen)
    kit.advance(5)
    assert_stale(run, run.signal, "slot", 2, shown=seen)
    run.signal("slot", 3, shown=run.node("slot@2")["shown"])
    assert run.output("slot@2") == 3


def test_a_signal_goes_to_the_item_that_was_shown(kit):
    run = kit.run(flow(each("all", over=lambda: [1, 2], do=wait_for("go"))))
    run.signal("go", shown=run.node("all[1]/go")["shown"])
    assert (statuses(run)["all[0]/go"], statuses(run)["all[1]/go"]) == ("waiting", "succeeded")


def test_a_signal_whose_wait_loses_a_race_is_not_kept_for_the_next_round(kit):
    race = first("race", cases={"a": wait_for("a", payload=Even), "b": wait_for("b")})
    run = kit.run(flow(loop("all", do=race, until=lambda: False)))
    paused = impatient(kit, run)
    paused.signal("a", {"n": 2}, shown=run.node("a")["shown"])
    run.signal("b")
    assert statuses(run)["a@2"] == "waiting"


def test_polls_do_not_change_what_is_shown(kit):
    run = kit.run(flow(job("build", submit=lambda: "id", poll=lambda job_id: None, cancel=lambda job_id: None)))
    whole, seen = run.state()["shown"], run.node("build")["shown"]
    kit.advance(20)
    run.signal("build", shown=seen)
    assert (run.state()["shown"], run.node("build")["shown"]) == (whole, seen)
    run.request_cancel("build", shown=seen)
    assert_stale(run, run.stop_waiting, "build", shown=seen)


def test_a_fork_names_the_actions_that_it_would_run_again(kit):
    @action
    def pay() -> None: ...

    @agent(tools=[pay])
    def clerk() -> str:
        return "Pay."

    def write(name):
        return action(lambda: None).using(name, None, {})

    build = job("build", submit=lambda: "id", poll=lambda job_id: "done")
    kit.model(tool_call("pay"), "Paid.")
    run = kit.run(flow(write("before"), parallel([node("here"), write("below")], write("beside")), clerk, build))
    kit.advance(5)

    def repeated(run, path):
        return [one["path"] for one in run.repeated_by_fork(path)]

    assert repeated(run, "here") == ["below", "clerk.pay-1", "build", "build.submit"]
    assert repeated(run, "build.submit") == ["build", "build.submit"]
    fork = run.fork("build")
    kit.advance(5)
    assert repeated(fork, "clerk") == ["clerk", "build", "build.submit"]
