"""What a caller is told was accepted has been accepted."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl

from ledgerflow import (
    AlreadyDecided,
    InvalidInput,
    InvalidState,
    Retry,
    Workflow,
    action,
    approval,
    each,
    guard,
    llm,
    parallel,
    step,
    use,
    wait_for,
)
from ledgerflow.testing.script import Scripted
from tests.support.helpers import events, flow, impatient, node, statuses
from tests.values.money import Refund

UNLUCKY = {"amount": 13}
refunds = Workflow("refunds", input=Refund, steps=node("read", lambda amount: amount))


def breaks() -> Refund:
    raise OSError


broken = use(step(breaks), name="value", retry=Retry(attempts=1))


@pytest.mark.parametrize(
    ("type_", "bad", "good"),
    [
        (Decimal, "abc", "12.50"),
        (Decimal | None, "NaN", None),
        (Annotated[Decimal, Field(gt=0)], "-5", "5"),
        (Annotated[Decimal, Field(decimal_places=2)], 1.234, 1.23),
        (datetime, "20311224", "2031-12-24"),
        (AwareDatetime, "2031-12-24T09:00", "2031-12-24T09:00Z"),
        (Annotated[datetime, Field(gt=datetime(2031, 1, 1))], "2030-12-24T09:00", "2031-12-24T09:00"),
        (timedelta, "soon", "PT5M"),
        (HttpUrl, "no address", "https://example.com"),
        (list[int], [[]] * 30_000, [1]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_schema_can_say_is_refused_with_no_worker(kit, type_, bad, good):
    kit.register(flow(node("a"), value=type_))
    kit.client.session.verdicts.stand_in = None
    with pytest.raises(InvalidInput, match="value"):
        kit.client.start("flow", {"value": bad}, key="k")
    assert not kit.client.runs().runs
    run = kit.client.start("flow", {"value": good}, key="k")
    kit.drain()
    assert run.status() == "completed"


def test_a_refused_input_holds_no_key(kit):
    with pytest.raises(InvalidInput, match=r"amount: .*unlucky"):
        kit.run(refunds, UNLUCKY, key="k")
    (refused,) = kit.client.runs().runs
    assert (refused["reason"], refused["key"]) == ("invalid_input", None)
    with pytest.raises(InvalidState, match="was refused"):
        kit.client.run(refused["id"]).retry()
    run = kit.run(refunds, {"amount": 5}, key="k")
    assert (run.result(), kit.client.start(refunds, {"amount": 5}, key="k").acceptance) == (500, "accepted")


def test_an_input_is_checked_before_it_waits_for_its_limit(kit):
    limited = Workflow("limited", input=Refund, steps=wait_for("go"), limit=1)
    kit.run(limited, {"amount": 1})
    with pytest.raises(InvalidInput):
        kit.run(limited, UNLUCKY)
    assert kit.run(limited, {"amount": 2}).path == []


def test_a_caller_is_told_that_an_input_is_still_being_checked(kit):
    kit.register(refunds)
    kit.client.session.verdicts.stand_in = None
    run = kit.client.start(refunds, UNLUCKY, key="k")
    assert run.acceptance == "checking"
    kit.drain()
    assert (run.state()["reason"], kit.client.find(refunds, "k")) == ("invalid_input", None)


def test_one_of_many_inputs_is_refused_alone(kit):
    kit.register(refunds)
    good, bad = kit.client.start_many(refunds, [{"amount": 5}, UNLUCKY])
    assert (good.acceptance, bad.acceptance, "unlucky" in str(bad.refusal)) == ("accepted", "refused", True)


def test_a_refused_signal_holds_no_key(kit):
    run = kit.run(flow(wait_for("paid", payload=Refund)))
    for _ in range(2):
        with pytest.raises(InvalidInput, match="unlucky"):
            run.signal("paid", UNLUCKY, key="k")
    assert [run.signal("paid", {"amount": 5}, key="k") for _ in range(2)] == ["accepted"] * 2
    assert run.result()["amount"] == 500


def test_an_edit_that_is_being_checked_cannot_be_decided_again(kit):
    run = kit.run(flow(approval("review", of="refund"), refund=Refund), {"refund": {"amount": 5}})
    (shown,) = impatient(kit, run).approvals()
    assert shown.approve(value={"amount": 7}) == "checking"
    with pytest.raises(AlreadyDecided, match="still checking"):
        shown.approve()
    assert run.result()["value"]["amount"] == 700


@pytest.mark.parametrize(
    ("steps", "path"),
    [
        (guard("safe", do=broken, always=node("tidy")), "value"),
        (each("all", over=lambda: [1], do=broken), "all[0]/value"),
        (parallel(broken, wait_for("other")), "value"),
        (Workflow("inner", steps=broken), "inner/value"),
        (wait_for("value", payload=Refund, timeout=60), "value"),
        (use(action(breaks), name="value"), "value"),
        (use(action(breaks), name="value", idempotent=True), "value"),
    ],
    ids=["guard", "each", "live run", "sub-workflow", "wait", "unknown", "unsettled"],
)
def test_an_output_given_by_hand_that_is_refused_changes_nothing(kit, steps, path):
    run = kit.run(flow(steps))
    before = run.state()

    def give(output):
        if run.node(path)["kind"] == "action":
            return run.resolve(path, output=output, shown=shown)
        return run.supply(path, output, shown=shown)

    shown = run.node(path)["shown"]
    with pytest.raises(InvalidInput, match="unlucky"):
        give(UNLUCKY)
    kit.drain()
    assert run.state() | {"last_event": 0, "updated_at": 0} == before | {"last_event": 0, "updated_at": 0}
    assert len(events(run, "run.failed")) == (before["status"] == "failed")
    assert give({"amount": 5}) == "accepted"
    assert run.output(path)["amount"] == 500


def test_a_signal_that_comes_while_a_supplied_output_is_checked(kit):
    run = kit.run(flow(wait_for("value", payload=Refund)))
    caller = impatient(kit, run)
    assert (caller.supply("value", UNLUCKY), caller.signal("value", {"amount": 5})) == ("checking", "checking")
    assert run.result()["amount"] == 500


@pytest.mark.parametrize(("steps", "ending"), [(broken, "failed"), (parallel(broken, wait_for("other")), "cancelled")])
def test_a_cancel_withdraws_an_output_that_is_being_checked(kit, steps, ending):
    run = kit.run(flow(steps))
    caller = impatient(kit, run)
    caller.supply("value", {"amount": 5})
    with pytest.raises(InvalidState, match="still checking"):
        caller.skip("value")
    run.cancel()
    assert (run.status(), statuses(run)["value"]) == (ending, "failed")


def test_a_validator_that_raises_refuses_the_value(kit):
    class Odd(BaseModel):
        def model_post_init(self, context):
            raise KeyError("missing")

    with pytest.raises(InvalidInput, match="KeyError"):
        kit.run(Workflow("odd", input=Odd, steps=node("a")))


@pytest.mark.parametrize(
    ("reason", "code"),
    [("content_filter: RECITATION", "model_refused"), ("SAFETY", "model_refused"), ("abort", "model_bad_reply")],
)
def test_a_reply_that_did_not_end_as_complete_fails(kit, reason, code):
    kit.model(lambda request: Scripted("Half a sent", finish_reason=reason))
    assert kit.run(flow(use(llm(lambda: "Write."), name="text"))).reason == code


def test_a_decimal_in_a_reply_keeps_its_digits(kit):
    class Payment(BaseModel):
        amount: Decimal
        rate: float

    kit.model('{"amount": 1.123456789012345670, "rate": 0.10}')
    run = kit.run(flow(use(llm(output=Payment)(lambda: "How much?"), name="payment")))
    assert run.result() == {"amount": "1.123456789012345670", "rate": 0.1}
