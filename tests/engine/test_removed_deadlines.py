"""A deploy that removes a timeout, a reminder or a deadline takes it from the runs that are already waiting."""

import pytest

from ledgerflow import Workflow, approval, escalate, job, wait_for
from tests.orchestrator.test_operations import deploy, draft
from tests.support.staging import events


def submit() -> int:
    return 1


def poll(job_id: int) -> str | None:
    return None


def flow(wait):
    return Workflow("flow", steps=[draft, wait])


def escalating(timeout):
    return approval("wait", timeout=5, on_timeout=escalate(["boss"], timeout=timeout))


def polling(deadline):
    return job("wait", submit=submit, poll=poll, every=30, deadline=deadline)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (wait_for("wait", timeout=60), wait_for("wait")),
        (approval("wait", timeout=60), approval("wait")),
        (approval("wait", remind_every=60), approval("wait")),
        (approval("wait", timeout=60, remind_every=50), approval("wait", timeout=None)),
        (escalating(60), escalating(None)),
        (escalating(60), approval("wait")),
        (polling(60), polling(None)),
    ],
)
def test_the_run_waits_on(kit, old, new):
    run = kit.run(flow(old))
    kit.advance(10)
    waiting = run.status()
    deploy(kit, flow(new))
    assert run.state()["version"] == flow(new).graph.version
    kit.advance(200)
    assert (run.status(), events(run, "node.reminded"), kit.client.ops.set_aside()) == (waiting, [], [])


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (wait_for("wait", timeout=60), wait_for("wait", timeout=600), "signal_timeout"),
        (approval("wait", timeout=60, remind_every=50), approval("wait", timeout=600), "approval_timeout"),
        (escalating(50), approval("wait", timeout=600), "approval_timeout"),
        (polling(60), polling(600), "job_deadline"),
    ],
)
def test_a_deadline_that_is_only_changed_stays_as_it_began(kit, old, new, reason):
    run = kit.run(flow(old))
    kit.advance(10)
    deploy(kit, flow(new))
    kit.advance(51)
    assert (run.state()["version"], run.state()["reason"]) == (flow(new).graph.version, reason)
