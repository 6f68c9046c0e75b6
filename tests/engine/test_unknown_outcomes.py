"""A non-idempotent action whose outcome is in doubt runs again only on proof, or on a person's word."""

from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from ledgerflow import (
    Cancelled,
    Context,
    Done,
    Fail,
    InvalidInput,
    InvalidState,
    NotDone,
    Retry,
    Unknown,
    Verdict,
    Workflow,
    action,
    step,
)
from ledgerflow.orchestrator.engine import unknowns
from ledgerflow.orchestrator.engine.outcomes import Crashed, Failed, Released, TimedOut
from tests.support.staging import claim_next, events, finish

LOST_REQUEST, LOST_REPLY = "lost request", "lost reply"


class Bank:
    """`mishaps` befall its first calls. `verdicts` are given before it starts telling the truth."""

    def __init__(self, *mishaps, verdicts=()):
        self.mishaps, self.verdicts = list(mishaps), list(verdicts)
        self.calls, self.charges, self.lookups = [], 0, []

    def workflow(self, *, reconcile=True, **options):
        def look_up(ctx: Context) -> Verdict:
            self.lookups.append(ctx.idempotency_key)
            verdict = self.verdicts.pop(0) if self.verdicts else Done("found") if self.charges else NotDone
            if isinstance(verdict, Exception):
                raise verdict
            return verdict

        @action(reconcile=look_up if reconcile else None, **options)
        def charge(ctx: Context) -> str:
            self.calls.append(ctx.idempotency_key)
            mishap = self.mishaps.pop(0) if self.mishaps else None
            if isinstance(mishap, Exception):
                raise mishap
            self.charges += mishap != LOST_REQUEST
            if mishap in (LOST_REQUEST, LOST_REPLY):
                raise ConnectionError(mishap)
            return mishap or "charged"

        @step
        def receipt(charge: str) -> str:
            return charge

        return Workflow("pay", steps=[charge, receipt])


def given_up(kit, workflow, outcome=None):
    """A run whose action was claimed and then given up, and that claim."""
    run = kit.start(workflow)
    claim = claim_next(kit)
    kit.report(claim, outcome or Crashed())
    return run, claim


def test_with_no_reconcile_a_person_is_asked_and_told_why(kit):
    bank = Bank(LOST_REPLY)
    run = kit.run(bank.workflow(reconcile=False))
    kit.advance(86_400)
    assert (run.status(), run.node("charge")["status"], len(bank.calls)) == ("waiting_human", "unknown", 1)
    (listed,) = kit.client.unknowns()
    assert (listed["run_id"], listed["path"]) == (run.id, "charge")
    assert LOST_REPLY in listed["error"]["message"]


def test_resolve_with_an_output_goes_on_without_another_call(kit):
    bank = Bank(LOST_REPLY)
    run = kit.run(bank.workflow(reconcile=False))
    run.resolve("charge", output="seen in the statement", by="ana")
    assert (run.result(), len(bank.calls)) == ("seen in the statement", 1)
    assert events(run, "node.resolved")[0]["data"] == {"by": "ana", "happened": True}


def test_resolve_as_not_happened_runs_it_again_with_the_same_key(kit):
    bank = Bank(LOST_REQUEST)
    run = kit.run(bank.workflow(reconcile=False))
    run.resolve("charge", happened=False)
    assert (run.result(), bank.charges, len(bank.calls), len(set(bank.calls))) == ("charged", 1, 2, 1)


def test_every_other_way_around_an_unknown_outcome_is_refused_and_changes_nothing(kit):
    run = kit.run(Bank(LOST_REPLY).workflow(reconcile=False))
    before = run.events()
    for refusal, attempt in [
        (InvalidState, run.retry),
        (InvalidState, lambda: run.retry("charge")),
        (InvalidState, lambda: run.skip("charge")),
        (InvalidState, lambda: run.supply("charge", "x")),
        (InvalidState, lambda: run.fork("charge")),
        (InvalidInput, lambda: run.resolve("charge")),
        (InvalidInput, lambda: run.resolve("charge", output=5)),
        (InvalidInput, lambda: run.resolve("charge", output="x", happened=False)),
    ]:
        with pytest.raises(refusal):
            attempt()
    assert run.events() == before
    run.resolve("charge", output="x")
    with pytest.raises(InvalidState, match="not unknown"):
        run.resolve("charge", happened=False)


def test_fail_is_definite(kit):
    bank = Bank(Fail("declined", "No funds."))
    run = kit.run(bank.workflow())
    assert (run.status(), run.reason, len(bank.calls), bank.lookups) == ("failed", "declined", 1, [])


def test_an_action_that_returned_the_wrong_type_is_not_offered_for_retry(kit):
    bank = Bank(["not", "text"])
    run = kit.run(bank.workflow(reconcile=False))
    assert (run.node("charge")["status"], run.node("charge")["error"]["code"]) == ("unknown", "invalid_output")


def test_an_idempotent_action_simply_runs_again_with_the_same_key(kit):
    bank = Bank(LOST_REPLY)
    run = kit.run(bank.workflow(reconcile=False, idempotent=True))
    assert (run.result(), len(bank.calls), len(set(bank.calls))) == ("charged", 2, 1)


@pytest.mark.parametrize(("mishap", "result", "calls"), [(LOST_REPLY, "found", 1), (LOST_REQUEST, "charged", 2)])
def test_reconcile_settles_it_under_the_actions_own_key(kit, mishap, result, calls):
    bank = Bank(mishap)
    assert (kit.run(bank.workflow()).result(), bank.charges, len(bank.calls)) == (result, 1, calls)
    assert bank.lookups == bank.calls[:1]


@pytest.mark.parametrize("verdict", [Unknown, None, Done(5), OSError("down"), Fail("no"), Cancelled()], ids=repr)
def test_a_reconcile_that_cannot_tell_backs_off_and_then_asks_a_person(kit, verdict):
    bank = Bank(LOST_REQUEST, verdicts=[verdict] * 99)
    run = kit.run(bank.workflow(retry=Retry(backoff=10)))
    assert (run.status(), len(bank.calls), len(bank.lookups)) == ("waiting_human", 1, unknowns.CHECKS)
    times = [datetime.fromisoformat(event["at"]) for event in events(run, "node.started")]
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    assert all(gap > least - 0.01 for gap, least in zip(gaps, [10, 20, 40, 80, 160], strict=True))


def test_reruns_on_proof_count_against_the_attempts(kit):
    bank = Bank(*[LOST_REQUEST] * 3)
    run = kit.run(bank.workflow())
    assert (run.status(), run.reason, len(bank.calls)) == ("failed", "not_done", 3)
    run.retry()
    assert (run.result(), bank.charges) == ("charged", 1)


@pytest.mark.parametrize("outcome", [Crashed(), TimedOut()], ids=["crashed", "timed out"])
@pytest.mark.parametrize("reconcile", [True, False])
def test_a_late_result_settles_its_own_unknown(kit, outcome, reconcile):
    bank = Bank()
    run, claim = given_up(kit, bank.workflow(reconcile=reconcile), outcome)
    kit.drain()
    assert run.status() == "waiting_human"
    finish(kit, claim)
    assert (run.result(), bank.charges) == ("charged", 1)


def test_a_late_result_heads_off_a_rerun_that_a_person_ordered(kit):
    bank = Bank()
    run, claim = given_up(kit, bank.workflow(reconcile=False))
    kit.client.run(run.id).resolve("charge", happened=False)
    finish(kit, claim)
    assert (run.result(), bank.charges) == ("charged", 1)


def test_a_result_that_is_too_late_to_count_still_goes_on_record(kit):
    run, claim = given_up(kit, Bank().workflow(reconcile=False))
    run.resolve("charge", output="by hand")
    finish(kit, claim)
    assert (run.result(), len(events(run, "node.late_result"))) == ("by hand", 1)


@pytest.mark.parametrize(
    ("late", "status", "charges"),
    [(Released(), "completed", 1), (Failed("error", "reset"), "completed", 1), (Failed("no", "", True), "failed", 0)],
    ids=["never began", "raised", "declined"],
)
def test_late_news_that_the_attempt_is_over_lets_the_run_go_on(kit, late, status, charges):
    bank = Bank()
    run, claim = given_up(kit, bank.workflow())
    kit.drain()
    for _ in range(2):  # The first commit's reply may be lost.
        kit.report(claim, late)
    assert (run.wait(), bank.charges) == (status, charges)


def test_a_killed_process_of_its_own_is_proof_that_the_attempt_is_over(kit):
    bank = Bank()
    run, _ = given_up(kit, bank.workflow(), Crashed(alone=True))
    assert (run.result(), bank.charges) == ("charged", 1)


@pytest.mark.parametrize(("mishap", "status"), [(LOST_REPLY, "succeeded"), (LOST_REQUEST, "cancelled")])
def test_a_cancel_waits_for_the_truth_and_starts_nothing_more(kit, mishap, status):
    bank = Bank(mishap)
    run = kit.start(bank.workflow())
    finish(kit, claim_next(kit))
    run.cancel()
    assert (run.status(), run.node("charge")["status"], len(bank.calls)) == ("cancelled", status, 1)
    assert run.path == ["charge"]


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    mishaps=st.lists(st.sampled_from([LOST_REQUEST, LOST_REPLY, None]), max_size=3),
    moves=st.lists(st.tuples(st.sampled_from(["claim", "run", "report", "crash", "time out"]), st.integers(0, 3))),
)
def test_no_order_of_pauses_crashes_and_reports_charges_twice(kit, mishaps, moves):
    bank = Bank(*mishaps)
    run = kit.start(bank.workflow(retry=Retry(attempts=9)))
    claims, outcomes = [claim_next(kit)], {}

    def execute(claim):
        if claim.key not in outcomes:
            outcomes[claim.key] = kit.execute(claim)
        return outcomes[claim.key]

    for move, pick in moves:
        claim = claims[-1 - pick % len(claims)]
        if move == "claim":
            claims += [kit.claim(row) for row in kit.take()]
        elif move == "run":
            execute(claim)
        else:
            kit.report(claim, execute(claim) if move == "report" else Crashed() if move == "crash" else TimedOut())
    for claim in claims:
        kit.report(claim, execute(claim))
    assert (run.wait(), bank.charges) == ("completed", 1)
