"""Long remote work: one submission, then polls that hold no worker in between. The row's `data` is the job's id."""

from ledgerflow.models.documents import Control, Details
from ledgerflow.models.ledger.errors import Error, Reason
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import early_signals, nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour
from ledgerflow.orchestrator.engine.outcomes import REFUSED_OUTPUT, Failed, Outcome, Stopped

# The engine's own refusals of a poll's arguments or result. They do not mean that the job failed.
_REFUSALS = (Reason.INVALID_INPUT, Reason.MISSING_INPUT, *REFUSED_OUTPUT)


class Job(Behaviour):
    def begin(self, view: RunView, node: Node) -> None:
        nodes.open_block(view, node)
        node.data = node.state.cancel = None
        spec = view.spec(node).attached["submit"]
        nodes.begin(view, nodes.create(view, spec, f"{node.path}.submit", node, repeats=node.attempt > 1))

    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        """The submission has ended. If it succeeded there is a job to watch, even if the run is being stopped."""
        if last.status != "succeeded":
            nodes.close(view, block, result)
            return
        block.data = last.output
        view.log("job.submitted", block)
        _watch(view, block)
        if block.stopping or block.state.cancel:
            block.state.cancel = None
            request_cancel(view, block)

    def take_outcome(self, view: RunView, node: Node, outcome: Outcome) -> bool:
        node.state.crashes = 0
        if isinstance(outcome, Stopped):
            _cancelled(view, node)
        else:
            _polled(view, node)
        return True

    def take_failure(self, view: RunView, node: Node, failed: Failed, error: Error) -> bool:
        if node.phase not in ("poll", "cancel"):
            return False
        if node.phase == "poll" and failed.definite:
            node.state.abandoned |= failed.code in _REFUSALS
            nodes.fail_with(view, node, error)
        else:
            _polled(view, node, error)
        return True

    def signalled(self, view: RunView, node: Node, address: str, seq: int) -> None:
        if node.status == "waiting":
            _wake(view, node)
        else:  # The poll that is under way may have looked too early.
            node.state.poll_again = True
            view.save(node)

    def fall_due(self, view: RunView, node: Node) -> None:
        _wake(view, node)

    def stop(self, view: RunView, node: Node) -> bool:
        if node.data is None:
            return False
        request_cancel(view, node)
        return True

    def restart(self, view: RunView, node: Node) -> None:
        if node.state.abandoned:
            node.state.abandoned = False
            _watch(view, node)
        else:
            node.attempt += 1
            self.begin(view, node)

    def drop_removed_deadlines(self, view: RunView, node: Node) -> None:
        if view.spec(node).options.deadline is None and node.state.deadline is not None:
            node.state.deadline = None
            view.save(node)

    def controls(self, view: RunView, node: Node) -> list[Control]:
        if not is_watched(node):
            return []
        can_ask = view.spec(node).options.cancellable and not node.state.cancel
        return ["request_cancel", "stop_waiting"] if can_ask else ["stop_waiting"]

    def details(self, node: Node) -> Details:
        details: Details = {} if node.data is None else {"polls": node.state.polls}
        if node.state.cancel:
            details["cancel"] = node.state.cancel
        return details


def is_watched(node: Node) -> bool:
    """Whether it is a submitted job that is still being polled."""
    return node.traits.polls and node.status in LIVE and node.data is not None


def request_cancel(view: RunView, job: Node, by: str | None = None) -> None:
    """Only asks. The job counts as cancelled when a poll says so."""
    if not view.spec(job).options.cancellable:
        if job.status != "running":
            stop_waiting(view, job)
    elif not job.state.cancel:
        job.state.cancel = "wanted"
        view.save(job)
        view.log("job.cancel_requested", job, by=by)
        if job.status != "running":
            nodes.ready(view, job, "cancel")
        else:
            job.state.cancel_now = True


def stop_waiting(view: RunView, job: Node, reason: Reason = Reason.JOB_ABANDONED, by: str | None = None) -> None:
    job.state.abandoned = True
    view.log("job.stopped_waiting", job, by=by, reason=reason)
    if job.stopping:
        nodes.cancel(view, job, confirmed=False)
    else:
        why = "passed its deadline" if reason == Reason.JOB_DEADLINE else "is no longer waited for"
        nodes.fail(view, job, reason, f"Job {job.name!r} {why}. It may still be running; a retry polls it again.")


def _watch(view: RunView, job: Node) -> None:
    deadline = view.spec(job).options.deadline
    job.state.polls, job.state.deadline = 0, None if deadline is None else view.now + deadline
    _wait(view, job)


def _polled(view: RunView, job: Node, error: Error | None = None) -> None:
    """The job is still running, or the poll said nothing about it."""
    state = job.state
    if error and error.message != state.poll_error:
        view.log("job.poll_failed", job, error=error)
    state.poll_error = error.message if error else None
    state.polls += 1
    if job.phase == "cancel" and not error:
        state.cancel = "sent"
        view.log("job.cancel_sent", job)
        nodes.ready(view, job, "poll")
    elif job.stopping and not view.spec(job).options.cancellable:
        stop_waiting(view, job)
    elif state.deadline is not None and view.now >= state.deadline:
        stop_waiting(view, job, Reason.JOB_DEADLINE)
    elif job.phase == "poll" and state.cancel == "wanted" and state.cancel_now:
        state.cancel_now = False
        nodes.ready(view, job, "cancel")
    else:
        _wait(view, job)


def _cancelled(view: RunView, job: Node) -> None:
    job.state.cancel = "confirmed"
    error = nodes.error_of(job, Reason.JOB_CANCELLED, f"The remote side cancelled job {job.name!r}.")
    nodes.cancel(view, job, None if job.stopping else error, confirmed=True)


def _wait(view: RunView, job: Node) -> None:
    options, state = view.spec(job).options, job.state
    if state.poll_again or early_signals.take(view, job):
        state.poll_again = False
        _wake(view, job)
        return
    interval = min(options.every * options.backoff ** min(state.polls, 100), options.max_every)
    early_signals.listen(view, job, min(view.now + interval, state.deadline or float("inf")))


def _wake(view: RunView, job: Node) -> None:
    # A `cancel` that keeps raising takes turns with the polls, so that the job's end is still noticed.
    cancel = job.state.cancel == "wanted" and job.state.polls % 2 == 0
    nodes.ready(view, job, "cancel" if cancel else "poll")
