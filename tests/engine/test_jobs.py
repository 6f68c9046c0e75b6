"""Remote jobs: one submission whatever the polls do, and three different ways to stop."""

import pytest

from ledgerflow import (
    Cancelled,
    Done,
    Fail,
    InvalidState,
    NotDone,
    Verdict,
    Workflow,
    action,
    job,
)
from ledgerflow.orchestrator.engine import reports
from ledgerflow.orchestrator.engine.outcomes import Crashed, TimedOut
from tests.support.staging import claim_next, events, finish


class Remote:
    """Every poll gets `answer`: None, a result, or an exception to raise."""

    def __init__(self):
        self.answer = self.cancel_error = None
        self.submitted, self.polled, self.cancelled, self.deleted = [], [], [], []

    def workflow(self, *, cancellable=True, reconcile=False, **options):
        def find() -> Verdict:
            return Done(self.submitted[-1]) if self.submitted else NotDone

        def delete(submit: str) -> None:
            self.deleted.append(submit)

        @action(reconcile=find if reconcile else None, compensate=delete)
        def submit() -> str:
            self.submitted.append(f"job-{len(self.submitted) + 1}")
            return self.submitted[-1]

        def poll(job_id: str) -> int | None:
            self.polled.append(job_id)
            if isinstance(self.answer, Exception):
                raise self.answer
            return self.answer

        def cancel(job_id: str) -> None:
            if self.cancel_error:
                raise self.cancel_error
            self.cancelled.append(job_id)

        options = {"every": 100, "max_every": 10_000, "cancel": cancel if cancellable else None, **options}
        return Workflow("remote", steps=[job("build", submit=submit, poll=poll, **options)])


@pytest.fixture
def remote():
    return Remote()


def claim_poll(kit, run):
    kit.client.run(run.id).signal("build")
    return claim_next(kit)


def test_it_is_submitted_once_and_an_empty_poll_appends_nothing(kit, remote):
    run = kit.run(remote.workflow())
    before = run.events()
    kit.advance(1050)
    assert (run.status(), remote.polled, run.events()) == ("waiting", ["job-1"] * 10, before)
    remote.answer = 0
    kit.advance(100)
    assert (run.result(), remote.submitted) == (0, ["job-1"])


def test_polls_that_raise_are_logged_once_and_never_submit_again(kit, remote):
    remote.answer = ConnectionError("down")
    run = kit.run(remote.workflow())
    kit.advance(2050)
    assert (run.status(), len(remote.polled), len(events(run, "job.poll_failed"))) == ("waiting", 20, 1)
    remote.answer = 7
    kit.advance(100)
    assert (run.result(), remote.submitted) == (7, ["job-1"])


@pytest.mark.parametrize("outcome", [TimedOut(), Crashed(), Crashed(alone=True)], ids=repr)
def test_polls_that_time_out_or_crash_never_submit_again(kit, remote, outcome):
    run = kit.run(remote.workflow())
    for _ in range(reports.MAX_CRASHES + 1):
        kit.report(claim_poll(kit, run), outcome)
    remote.answer = 7
    kit.advance(150)
    assert (run.result(), remote.submitted) == (7, ["job-1"])


def test_a_poll_that_keeps_killing_its_worker_is_isolated_until_it_behaves(kit, remote):
    run = kit.run(remote.workflow())
    for _ in range(reports.ISOLATE_AFTER):
        kit.report(claim_poll(kit, run), Crashed())
    suspect = claim_poll(kit, run)
    assert suspect.node.state.crashes == reports.ISOLATE_AFTER
    finish(kit, suspect)
    assert claim_poll(kit, run).node.state.crashes == 0


def test_only_fail_means_that_the_job_failed_and_a_retry_then_submits_anew(kit, remote):
    remote.answer = Fail("build_broken")
    run = kit.run(remote.workflow())
    kit.advance(150)
    assert (run.status(), run.reason) == ("failed", "build_broken")
    remote.answer = 7
    run.retry()
    kit.advance(150)
    assert (run.result(), remote.polled) == (7, ["job-1", "job-2"])


def test_a_result_of_the_wrong_type_is_polled_again_on_retry(kit, remote):
    remote.answer = "seven"
    run = kit.run(remote.workflow())
    kit.advance(150)
    assert run.reason == "invalid_output"
    remote.answer = 7
    run.retry()
    kit.advance(150)
    assert (run.result(), remote.submitted) == (7, ["job-1"])


def test_intervals_back_off_up_to_their_cap(kit, remote):
    kit.run(remote.workflow(backoff=2, max_every=400))
    counts = []
    kit.advance(50)
    for _ in range(11):
        kit.advance(100)
        counts.append(len(remote.polled))
    assert counts == [1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4]  # At 100, 300, 700 and 1,100 s.


def test_a_signal_wakes_it_even_if_it_comes_during_a_poll(kit, remote):
    run = kit.run(remote.workflow())
    poll = claim_poll(kit, run)
    still_running = kit.execute(poll)
    remote.answer = 7
    run.signal("build")
    kit.report(poll, still_running)
    assert run.result() == 7


@pytest.mark.parametrize("reason", ["job_deadline", "job_abandoned"])
def test_to_stop_waiting_leaves_the_job_alone_and_a_retry_polls_it_again(kit, remote, reason):
    run = kit.run(remote.workflow(deadline=250))
    if reason == "job_deadline":
        kit.advance(290)
    else:
        run.stop_waiting("build")
    assert (run.status(), run.reason, remote.cancelled) == ("failed", reason, [])
    remote.answer = 7
    run.retry()
    kit.advance(150)
    assert (run.result(), remote.submitted) == (7, ["job-1"])


def test_a_cancel_request_counts_only_when_the_remote_side_confirms(kit, remote):
    run = kit.run(remote.workflow())
    run.request_cancel("build", by="ana")
    kit.advance(500)
    assert (run.node("build")["status"], remote.cancelled) == ("waiting", ["job-1"])
    remote.answer = Cancelled()
    kit.advance(100)
    assert (run.node("build")["status"], run.reason, remote.deleted) == ("cancelled", "job_cancelled", [])
    assert events(run, "node.cancelled")[0]["data"]["confirmed"] is True


@pytest.mark.parametrize(("whole_run", "status"), [(False, "completed"), (True, "cancelled")])
def test_a_job_that_succeeds_after_a_cancel_request_stays_succeeded(kit, remote, whole_run, status):
    run = kit.run(remote.workflow())
    run.cancel() if whole_run else run.request_cancel("build")
    assert run.status() == ("cancelling" if whole_run else "waiting")
    remote.answer = 7
    kit.advance(150)
    assert (run.status(), run.node("build")["status"], run.output("build")) == (status, "succeeded", 7)
    assert len(events(run, "job.cancel_requested")) == 1


def test_a_cancel_function_that_raises_is_tried_again_between_polls(kit, remote):
    remote.cancel_error = ConnectionError("down")
    run = kit.run(remote.workflow())
    run.cancel()
    kit.advance(450)
    assert remote.polled and not remote.cancelled
    remote.cancel_error = None
    kit.advance(450)
    assert remote.cancelled == ["job-1"]


@pytest.mark.parametrize("cancellable", [True, False])
def test_a_run_cancelled_without_the_remote_sides_word_says_so(kit, remote, cancellable):
    run = kit.run(remote.workflow(cancellable=cancellable))
    if not cancellable:
        with pytest.raises(InvalidState, match="stop waiting"):
            run.request_cancel("build")
    run.cancel(wait_for_jobs=not cancellable)
    assert (run.status(), events(run, "node.cancelled")[0]["data"]["confirmed"]) == ("cancelled", False)


def test_a_cancel_during_the_submission_reaches_the_new_job(kit, remote):
    run = kit.start(remote.workflow())
    submission = claim_next(kit)
    run.cancel()
    finish(kit, submission)
    remote.answer = Cancelled()
    assert (run.wait(), remote.cancelled) == ("cancelled", ["job-1"])


def test_only_a_rollback_compensates(kit, remote):
    remote.answer = 7
    run = kit.run(remote.workflow())
    kit.advance(150)
    assert (run.result(), remote.deleted) == (7, [])
    run.rollback()
    assert (run.reason, remote.deleted, remote.cancelled) == ("rolled_back", ["job-1"], [])


@pytest.mark.parametrize("reconcile", [True, False])
def test_a_crash_before_the_id_is_saved_is_an_unknown_outcome(kit, remote, reconcile):
    run = kit.start(remote.workflow(reconcile=reconcile))
    submission = claim_next(kit)
    kit.execute(submission)
    kit.report(submission, Crashed())
    if not reconcile:
        assert (run.wait(), run.node("build.submit")["status"]) == ("waiting_human", "unknown")
        run.resolve("build.submit", output="job-1")
    remote.answer = 7
    kit.advance(150)
    assert (run.result(), remote.submitted, remote.polled) == (7, ["job-1"], ["job-1"])
