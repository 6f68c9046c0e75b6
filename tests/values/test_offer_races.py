"""The run goes on, or a worker dies, while a value is being checked."""

import pytest

from ledgerflow import (
    InvalidState,
    Retry,
    Workflow,
    action,
    approval,
    ask,
    each,
    first,
    guard,
    loop,
    parallel,
    step,
    use,
    wait_for,
)
from ledgerflow.orchestrator.engine.outcomes import Crashed
from tests.support.helpers import events, flow, impatient, node, statuses
from tests.values.money import Refund

GOOD, BAD = {"amount": 5}, {"amount": 13}


def breaks() -> Refund:
    raise OSError


def breaks_first(item) -> Refund:
    if item == 0:
        raise OSError
    return Refund(amount=1)


ONCE = Retry(attempts=1)
broken, other = use(step(breaks), name="value", retry=ONCE), wait_for("other")
items = [use(step(breaks_first), name="value", retry=ONCE), other, node("last", lambda value: value)]
waiting = wait_for("value", payload=Refund)
undoable = use(action(lambda: 1, compensate=lambda: None), name="act")

# The steps, the path that is given an output, and the run's status once the sibling has ended.
SIBLINGS = {
    "parallel": (parallel(broken, other), "value", "failed"),
    "each": (each("all", over=lambda: [0, 1], do=items), "all[0]/value", "failed"),
    "collect": (each("all", over=lambda: [0, 1], do=items, on_error="collect"), "all[0]/value", "completed"),
    "fallback": (guard("g", do=parallel(broken, other), fallback=node("b")), "value", "completed"),
    "always": (guard("g", do=parallel(broken, other), always=node("b")), "value", "failed"),
    "loop": (loop("l", do=parallel(broken, other), until=lambda: True, max_rounds=2), "value", "failed"),
    "sub-workflow": (Workflow("inner", steps=parallel(broken, other)), "inner/value", "failed"),
    "first": (first("race", cases={"a": waiting, "b": other}), "value", "completed"),
}


@pytest.mark.parametrize("case", SIBLINGS)
def test_an_output_is_refused_if_its_block_ends_during_the_check(kit, case):
    steps, path, status = SIBLINGS[case]
    run = kit.run(flow(steps))
    assert impatient(kit, run).supply(path, GOOD) == "checking"
    (row,) = kit.take()
    claim = kit.claim(row)
    outcome = kit.execute(claim)
    run.signal("other")
    kit.report(claim, outcome)
    kit.drain()
    assert (len(events(run, "value.accepted")), len(events(run, "value.refused")), run.status()) == (0, 1, status)
    assert not {"pending", "running"} & set(statuses(run).values())
    if status == "failed":
        impatient(kit, run).supply(path, GOOD)
        kit.drain()
        assert run.output(path)["amount"] == 500


@pytest.mark.parametrize(
    ("steps", "give"),
    [
        (broken, lambda run: run.supply("value", GOOD)),
        (waiting, lambda run: run.signal("value", GOOD)),
        (ask("value", output=Refund), lambda run: run.approvals()[0].answer(GOOD)),
    ],
    ids=["supply", "signal", "answer"],
)
def test_a_worker_dies_during_the_check_and_reports_late(kit, steps, give):
    run = kit.run(flow(steps, node("read", lambda value: value.amount)))
    give(impatient(kit, run))
    (row,) = kit.take()
    claim = kit.claim(row)
    late = kit.execute(claim)
    kit.report(claim, Crashed())
    kit.report(claim, late)
    assert (run.result(), len(events(run, "value.accepted"))) == (500, 1)


def test_a_fork_or_a_rollback_while_an_output_is_checked(kit):
    run = kit.run(flow(undoable, broken, node("read", lambda value: value.amount)))
    caller = impatient(kit, run)
    caller.supply("value", GOOD)
    for repair in (lambda: caller.fork("value"), caller.rollback, caller.retry):
        with pytest.raises(InvalidState, match=r"still checking|has not ended"):
            repair()
    assert run.result() == 500


def test_a_deadline_passes_while_an_edit_is_checked(kit):
    run = kit.run(flow(approval("review", of="refund", timeout=60), refund=Refund), {"refund": GOOD})
    impatient(kit, run).approvals()[0].approve(value=BAD)
    (row,) = kit.take()
    claim = kit.claim(row)
    outcome = kit.execute(claim)
    kit.advance(61)
    kit.report(claim, outcome)
    kit.advance(1)
    assert run.reason == "approval_timeout"
