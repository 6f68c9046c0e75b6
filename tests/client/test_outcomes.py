"""The documents and `show` say what really happened, where a status or a count alone would mislead."""

import pytest
from pydantic import BaseModel, SecretStr

from ledgerflow import Fail, RunFailed, Workflow, guard
from tests.apps import outcomes, stale
from tests.support.command import Command
from tests.support.helpers import node, run_one


@pytest.fixture(autouse=True)
def broken():
    outcomes.broken.clear()
    return outcomes.broken


@pytest.fixture
def show(kit):
    return lambda run, *more: Command(kit.database_url)("show", run.id, *more).stdout


def caveats(run):
    return {caveat["code"]: caveat["paths"] for caveat in run.state(limit=0)["caveats"]}


def test_lists_say_what_the_state_does(kit):
    job, payment = kit.run(outcomes.rendering), kit.run(stale.payment)
    job.cancel(wait_for_jobs=False)
    payment.cancel()
    assert [run["caveats"] for run in kit.client.runs().runs] == [run.state()["caveats"] for run in (payment, job)]
    listed = Command(kit.database_url)("runs").stdout
    assert "cancelled ! a job may still run" in listed
    assert "waiting_human ! being cancelled, outcome unknown" in listed


def test_a_rollback_is_offered_only_while_there_is_something_to_undo(kit):
    early = kit.run(Workflow("early", steps=[stale.confirm, outcomes.reserve]))
    late = kit.run(Workflow("late", steps=[outcomes.reserve, stale.confirm]))
    assert [run.controls(".rollback")[".rollback"] for run in (early, late)] == [[], ["rollback"]]
    late.rollback()
    assert "rollback" not in late.controls(".rollback")[".rollback"]


def tally(run, path="pages"):
    details = run.node(path)["details"]
    assert details == next(one["details"] for one in run.state()["nodes"] if one["path"] == path)
    counts = {status: details[status] for status in ("succeeded", "failed", "skipped", "cancelled") if details[status]}
    assert counts.items() <= run.items(path)["counts"].items()
    return counts


def test_a_job_that_never_confirms_its_cancel(kit, show):
    run = kit.run(outcomes.rendering)
    run.cancel()
    assert (run.status(), caveats(run)) == ("cancelling", {})
    assert "has not confirmed" in show(run)
    run.stop_waiting("render")
    assert (run.status(), caveats(run)) == ("cancelled", {"job_unconfirmed": ["render"]})
    assert run.node("render")["details"]["unconfirmed"]
    assert "'render', which may still be running" in show(run)
    with pytest.raises(RunFailed, match="may still be running"):
        run.result()


def test_a_job_that_is_skipped_while_it_runs(kit):
    run = kit.run(outcomes.rendering)
    run.skip("render")
    assert (run.status(), caveats(run)) == ("completed", {"job_unconfirmed": ["render"], "skipped": ["render"]})


def test_a_rollback_says_what_it_left(kit, show):
    run = kit.run(outcomes.ordering)
    assert caveats(run) == {}
    run.rollback()
    assert caveats(run) == {"not_undone": ["reserve"]}
    run.skip("reserve.compensate")
    assert caveats(run) == {"not_undone": ["reserve"], "no_compensation": ["email"]}
    assert run.node(".rollback")["details"] == {"not_undone": 1}
    assert "did not undo 'reserve'" in show(run)
    assert "It was rolled back." not in show(run)


def test_a_compensation_that_was_done_by_hand_counts(kit):
    run = kit.run(Workflow("reserving", steps=[outcomes.reserve]))
    run.rollback()
    run.supply("reserve.compensate", None)
    assert (run.state()["rollback"], caveats(run)) == ("done", {})


def test_a_later_rollback_makes_up_for_that_of_a_sub_workflow(kit):
    inner = Workflow("inner", steps=[outcomes.reserve, stale.confirm], rollback="auto")
    run = kit.run(Workflow("outer", steps=[guard("safely", do=[inner], fallback=[node("go_on")])]))
    assert (run.status(), caveats(run)) == ("completed", {"not_undone": ["inner/reserve"]})
    kit.replace("reserve.compensate", None)
    run.rollback()
    assert (run.state()["rollback"], caveats(run)) == ("done", {})


def test_a_cancel_that_waits_for_an_unknown_outcome(kit, show):
    run = kit.run(stale.payment)
    run.cancel(by="ana")
    assert (run.status(), run.state()["cancelled_by"]) == ("waiting_human", "ana")
    assert caveats(run) == {"outcome_unknown": ["charge"]}
    assert "ana asked to cancel" in show(run)
    run.resolve("charge", happened=False)
    assert (run.status(), caveats(run)) == ("cancelled", {})


def test_cancelled_and_skipped_items_are_not_done(kit, show, broken):
    broken[4] = Fail("gone", "It is gone.")
    run = kit.run(outcomes.checking, {"numbers": [0, 1, 2, 3, 4]})
    for item in (0, 1):
        run.approve(f"pages[{item}]/check")
    run.signal("pages[0]/go", 1)
    run.skip("pages[1]/go")
    assert tally(run) == {"succeeded": 1, "skipped": 1, "failed": 1}
    run.cancel()
    assert tally(run) == {"succeeded": 1, "skipped": 1, "failed": 1, "cancelled": 2}
    assert "1 of 5 done, 1 failed, 1 skipped, 2 cancelled" in show(run)
    assert [item["path"] for item in run.items("pages", statuses=["skipped"])["items"]] == ["pages[1]/go"]


@pytest.mark.parametrize(
    ("steps", "status"), [([outcomes.fetch], "succeeded"), ([outcomes.fetch, outcomes.double], "cancelled")]
)
def test_an_item_whose_step_ends_after_a_cancel_is_done_only_if_that_was_its_last(kit, steps, status):
    run = kit.start(outcomes.crawl(*steps, limit=1), {"numbers": [1, 2]})
    run_one(kit)
    claim = kit.claim(*kit.take())
    kit.client.run(run.id).cancel()
    kit.report(claim, kit.execute(claim))
    assert tally(run) == {status: 1}


def test_a_default_input_is_shown_as_such(kit, show):
    run = kit.run(outcomes.labelling, {"parcel": {}})
    detail = run.node("label")
    assert detail["inputs"] == {"parcel": {"weight": 2}, "currency": "EUR", "tags": None}
    assert detail["defaults"] == ["currency", "tags"]
    assert run.input() == {"parcel": {}}
    assert run.input(with_defaults=True) == {"parcel": {"weight": 2}, "currency": "EUR"}
    assert "Defaults were used for: currency, tags" in show(run, "--node", "label")


def test_a_secret_default_stays_secret(kit):
    class Login(BaseModel):
        pin: SecretStr = SecretStr("hunter2")

    run = kit.run(Workflow("login", input=Login, steps=[node("enter", lambda pin: None)]))
    assert run.node("enter")["defaults"] == ["pin"]
    assert "hunter2" not in repr([run.node("enter"), run.input(with_defaults=True)])


@pytest.mark.parametrize(("rounds", "limit"), [(8, 3), pytest.param(1200, 1000, marks=pytest.mark.slow)])
def test_the_first_page_of_a_long_loop_has_the_live_node(kit, show, rounds, limit):
    run = kit.start(outcomes.endless)
    for _ in range(2 * rounds):
        run_one(kit)
    live, state = f"never@{rounds + 1}", run.state(limit=limit)
    assert [one["path"] for one in state["nodes"]][-2:] == [f"never@{rounds}", live]
    assert live in show(run, *(["--limit", limit] if limit < 60 else []))
    rest = run.state(offset=state["next_offset"])["nodes"]
    assert len({one["path"] for one in state["nodes"] + rest}) == state["node_count"]


def test_a_long_error_leaves_the_commands_in_view(kit, show, broken):
    broken[1] = Fail("noisy", "A line.\n" * 300)
    text = show(kit.run(outcomes.crawl(), {"numbers": [1]}))
    assert len(text.splitlines()) < 40
    assert "ledgerflow retry" in text
