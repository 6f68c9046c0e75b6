from datetime import timedelta

import pytest

from ledgerflow import (
    AlreadyDecided,
    Approved,
    InvalidInput,
    NotAllowed,
    Rejected,
    approval,
    ask,
    back_to,
    escalate,
    guard,
    parallel,
    step,
)
from tests.engine.test_waits import Even
from tests.support.helpers import events, fail, flow, node, statuses


@step
def amount() -> int:
    return 10


@step
def pay(review: Approved[int]) -> int:
    return review.value


def reviewed(kit, **options):
    return kit.run(flow(amount, approval("review", **options), pay))


def test_three_parallel_approvals_answered_in_reverse(kit):
    branches = [approval(name, of="amount", on_reject=[]) for name in "abc"]
    run = kit.run(flow(amount, parallel(*branches)))
    a, b, c = run.approvals()
    c.approve(by="cy"), b.approve(value=5, by="bo"), a.reject(comment="no", by="ana")
    said = {name: (one["decision"], one["value"], one["by"]) for name, one in run.result().items()}
    assert said == {"a": ("rejected", 10, "ana"), "b": ("approved", 5, "bo"), "c": ("approved", 10, "cy")}


def test_back_to_brings_the_comment_and_round_one_s_answer_is_stale(kit):
    @step
    def draft(review: Rejected[str] | None = None) -> str:
        return f"{review.value}, {review.comment} for {review.by}" if review else "long"

    run = kit.run(flow(draft, approval("review", on_reject=back_to("draft", max_rounds=2))))
    (old,) = run.approvals()
    run.reject(comment="shorter", by="ana")
    with pytest.raises(AlreadyDecided):
        old.approve()
    assert run.approvals()[0].subject == "long, shorter for ana"
    run.reject()
    assert run.reason == "attempt_limit"


def test_a_rejection_ends_the_run(kit):
    run = reviewed(kit)
    run.reject(by="ana", comment="too much")
    assert (run.status(), run.reason, run.path) == ("failed", "rejected", ["amount", "review"])
    assert "too much" in run.state()["error"]["message"]


def test_refused_decisions_change_nothing(kit):
    run = reviewed(kit, approvers=["ana", "group:finance"])
    (review,), before = run.approvals(), run.events()
    for error, how in [
        (NotAllowed, {"by": "bo"}),
        (NotAllowed, {"by": "finance"}),
        (NotAllowed, {"by": "group:finance"}),
        (InvalidInput, {"by": "ana", "value": "ten"}),
        (InvalidInput, {"by": "ana", "comment": "x" * 10_001}),
    ]:
        with pytest.raises(error):
            review.approve(**how)
    with pytest.raises(NotAllowed):
        review.reject(by="bo")
    assert run.events() == before
    review.approve(by="bo", groups=["finance"])
    with pytest.raises(AlreadyDecided):
        review.reject(by="ana")
    assert run.result() == 10


def test_a_decision_after_the_deadline_is_refused_even_before_the_poller_comes(kit):
    run = reviewed(kit, timeout=60)
    kit.ledger.db.skew += 61
    with pytest.raises(AlreadyDecided, match="deadline"):
        run.approve()


def test_a_subject_that_claims_approval_grants_nothing(kit):
    run = kit.run(flow(node("claim", lambda: {"decision": "approved", "auto": True}), approval("review")))
    assert run.status() == "waiting_human"


def test_an_edit_voids_earlier_votes(kit):
    run = reviewed(kit, required=2)
    (shown,) = run.approvals()
    run.approve(by="ana")
    with pytest.raises(AlreadyDecided, match="another person"):
        run.approve(by="ana")
    run.approve(by="bo", value=7)
    with pytest.raises(AlreadyDecided, match="subject"):
        shown.approve(by="cy")
    assert run.status() == "waiting_human"
    run.approve(by="ana")
    assert (run.result(), run.output("review")["approvers"]) == (7, ["bo", "ana"])
    assert [event["data"]["by"] for event in events(run, "approval.approved")] == ["ana", "bo", "ana"]


def test_an_edit_that_a_validator_refuses_leaves_the_approval_as_it_was(kit):
    run = kit.run(flow(approval("review", of="even", required=2), even=Even), {"even": {"n": 2}})
    (shown,) = run.approvals()
    run.approve(by="ana")
    with pytest.raises(InvalidInput, match="must be even"):
        run.approve(by="bo", value={"n": 3})
    assert (run.approvals()[0].id, run.approvals()[0].document["approved_by"]) == (shown.id, ["ana"])
    assert "must be even" in run.node("review")["error"]["message"]
    run.approve(by="bo", value={"n": 4})
    assert (run.approvals()[0].subject, run.node("review")["error"]) == ({"n": 4}, None)
    run.approve(by="ana")
    assert run.result()["value"] == {"n": 4}


def test_when(kit):
    run = reviewed(kit, when=lambda amount: amount > 100)
    assert (run.result(), run.output("review")["auto"], run.output("review")["by"]) == (10, True, None)


def test_a_second_approval_is_of_the_first_one_s_value(kit):
    run = kit.run(flow(amount, approval("legal"), approval("review"), pay))
    run.approve(value=3), run.approve()
    assert run.result() == 3


def test_reminders_and_a_two_day_timeout(kit):
    run = reviewed(kit, timeout=timedelta(days=2), remind_every=timedelta(hours=20))
    kit.advance(timedelta(hours=47))
    assert (run.status(), len(events(run, "node.reminded"))) == ("waiting_human", 2)
    kit.advance(timedelta(hours=1))
    assert run.reason == "approval_timeout"


def test_escalation_hands_the_decision_over(kit):
    run = reviewed(kit, approvers="ana", timeout=10, on_timeout=escalate("boss"))
    kit.advance(1000)
    with pytest.raises(NotAllowed):
        run.approve(by="ana")
    run.approve(by="boss")
    assert run.result() == 10


def test_a_timeout_s_branch_replaces_the_rest_of_the_list(kit):
    lapse = node("lapse", lambda review: review.decision)
    run = reviewed(kit, timeout=10, on_timeout=escalate("boss", timeout=10, then=lapse))
    kit.advance(21)
    assert (run.result(), statuses(run)["pay"]) == ("timed_out", "skipped")


def test_a_failure_handed_to_a_person(kit):
    question = ask("number", output=Even, show=["failure.code", "amount"])
    run = kit.run(flow(amount, guard("safe", do=node("number", fail), fallback=question)))
    assert run.approvals()[0].subject == {"failure.code": "broken", "amount": 10}
    with pytest.raises(InvalidInput, match="Give the answer"):
        run.approve()
    with pytest.raises(InvalidInput, match="does not fit"):
        run.answer({"n": "two"})
    with pytest.raises(InvalidInput, match="must be even"):
        run.answer({"n": 1})
    assert run.status() == "waiting_human"
    run.answer({"n": 2})
    assert run.result() == {"n": 2}


def test_true_is_not_an_unchanged_one(kit):
    run = kit.run(flow(approval("review", of="counts"), counts=list[int]), {"counts": [1]})
    with pytest.raises(InvalidInput):
        run.approve(value=[True])
    run.approve(value=[1.0])
    assert events(run, "approval.edited") == []
