"""Taking a skip back never makes an action, a tool call or a job's submission happen a second time."""

import pytest

from ledgerflow import (
    Budget,
    Context,
    Fail,
    InvalidState,
    Workflow,
    action,
    agent,
    each,
    job,
    parallel,
    step,
    team,
    wait_for,
)
from ledgerflow.testing.script import http_error, tool_call

effects: list[str] = []
refusals: list[str] = []


@pytest.fixture(autouse=True)
def _afresh():
    effects.clear()
    refusals.clear()


@action
def charge() -> str:
    if refusals:
        raise Fail(refusals.pop(), "The bank refuses.")
    effects.append("charge")
    return "charged"


def poll(job_id: str) -> str | None:
    return None


def submit() -> str:
    if refusals:
        raise Fail(refusals.pop(), "The farm refuses.")
    effects.append("submit")
    return "job-1"


@step
def needs(work: str) -> str:
    return work


@step
def last() -> str:
    return "done"


render = job("work", submit=submit, poll=poll, every=60)


def helper(name, **options):
    return agent(tools=[charge], **options)(lambda: "Help.").using(name, None, {})


def test_a_skipped_job_is_polled_again_and_not_submitted_again(kit):
    run = kit.run(Workflow("flow", steps=[render, needs]))
    run.skip("work")
    run.retry("work")
    assert (run.status(), run.state()["caveats"], effects) == ("waiting", [], ["submit"])


@pytest.mark.parametrize("cause", ["model", "budget"])
def test_a_skipped_agent_goes_on_with_its_conversation(kit, cause):
    kit.model(tool_call("charge"), *[http_error(400)] * (cause == "model"), "Charged.")
    run = kit.run(Workflow("flow", steps=[helper("work"), needs], budget=Budget(requests=9 if cause == "model" else 1)))
    run.skip("work")
    run.retry("work", add_budget=Budget(requests=1))
    assert (run.result(), effects) == ("Charged.", ["charge"])
    assert [message["content"] for message in kit.requests[-1].messages if message["role"] == "tool"] == ["charged"]


def test_a_skipped_team_goes_on_with_its_conversation(kit):
    kit.model(tool_call("charge"), "Charged.")
    both = team("work", agents=[helper("a", budget=Budget(requests=1)), helper("b")])
    run = kit.run(Workflow("flow", steps=[both, needs]))
    run.skip("work")
    run.retry("work", add_budget=Budget(requests=1))
    assert (run.result(), effects, len(kit.requests)) == ("Charged.", ["charge"], 2)


def test_a_skipped_job_whose_submission_failed_submits_under_the_same_key(kit):
    refusals.append("busy")
    run = kit.run(Workflow("flow", steps=[render, needs]))
    run.skip("work")
    run.retry("work")
    assert (run.status(), run.node("work.submit")["status"], effects) == ("waiting", "succeeded", ["submit"])


def test_a_fork_does_not_submit_the_job_that_its_source_skipped(kit):
    run = kit.run(Workflow("flow", steps=[render, needs]))
    run.skip("work")
    fork = run.fork("needs")
    assert (fork.reason, fork.controls("work")["work"]) == ("missing_input", ["fork"])
    with pytest.raises(InvalidState, match=f"skipped in run {run.id}"):
        fork.retry("work")
    run.supply("work", "film")
    assert (run.result(), effects) == ("film", ["submit"])


def test_a_fork_of_a_fork_keeps_the_skip(kit):
    run = kit.run(Workflow("flow", steps=[render, last]))
    run.skip("work")
    again = run.fork("last").fork("last")
    assert (again.status(), again.node("work")["status"], effects) == ("completed", "skipped", ["submit"])


def test_a_live_run_does_not_take_back_a_skip_that_its_fork_has_made_up_for(kit):
    refusals.append("declined")
    run = kit.run(Workflow("flow", steps=[parallel(charge, wait_for("go", payload=int))]))
    run.skip("charge")
    fork = run.fork("charge")
    with pytest.raises(InvalidState, match=f"Run {fork.id} is a fork"):
        run.retry("charge")
    assert effects == ["charge"]


@step
def price() -> int:
    raise Fail("down", "The price list is down.")


@pytest.mark.parametrize("code", ["declined", "invalid_input", "missing_input"])
def test_a_skip_is_not_taken_back_once_the_next_action_has_used_its_key(kit, code):
    answers = {}

    @action(idempotent=True)
    def bill(ctx: Context, price: int = 0) -> int:
        if not answers.setdefault(ctx.idempotency_key, price):
            raise Fail(code, "The bank refuses a bill for nothing.")
        return price

    run = kit.run(Workflow("flow", steps=[price, bill]))
    run.skip("price")
    for take_back in (lambda: run.supply("price", 5), lambda: run.retry("price")):
        with pytest.raises(InvalidState, match=r"'bill' .* idempotency key.* Fork"):
            take_back()
    assert run.controls("price")["price"] == ["fork"]
    fork = run.fork("price")
    fork.supply("price", 5)
    assert fork.result() == 5


@pytest.mark.parametrize("refusal", ["missing_input", "invalid_input"])
def test_a_skip_is_taken_back_if_the_next_action_was_never_called(kit, refusal):
    @action
    def bill(price: int) -> int:
        return price

    @action
    def bill_all(prices: list[int]) -> int:
        return sum(prices)

    prices = each("prices", over=lambda: [1], item="one", do=[price])
    path, steps = ("price", [price, bill]) if refusal == "missing_input" else ("prices[0]/price", [prices, bill_all])
    run = kit.run(Workflow("flow", steps=steps))
    run.skip(path)
    run.retry()
    assert run.reason == refusal
    run.supply(path, 5)
    assert run.result() == 5
