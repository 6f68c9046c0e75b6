"""Long remote jobs: one submission, then polls that hold no worker in between."""

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds import waits
from ledgerflow.orchestrator.engine.nodes import Error
from ledgerflow.orchestrator.engine.outcomes import REFUSED_OUTPUT, Failed

# The engine's own refusals of a poll's arguments or result. They do not mean that the job failed.
_REFUSALS = ("invalid_input", "missing_input", *REFUSED_OUTPUT)


def submit(view: RunView, job: Node) -> None:
    nodes.open_block(view, job)
    job.data = None
    job.state.pop("cancel", None)
    spec = view.spec(job).attached["submit"]
    nodes.begin(view, nodes.create(view, spec, f"{job.path}.submit", job, repeats=job.attempt > 1))


def submitted(view: RunView, job: Node, job_id: int | None) -> None:
    job.data = job_id
    view.log("job.submitted", job)
    watch(view, job)
    if job.stopping or "cancel" in job.state:
        job.state.pop("cancel", None)
        request_cancel(view, job)


def watch(view: RunView, job: Node) -> None:
    deadline = view.spec(job).options["deadline"]
    job.state.update(polls=0, deadline=None if deadline is None else view.now + deadline)
    _wait(view, job)


def polled(view: RunView, job: Node, error: Error | None = None) -> None:
    """The job is still running, or the poll said nothing about it."""
    state = job.state
    if error and error["message"] != state.get("poll_error"):
        view.log("job.poll_failed", job, error=error)  # A run of equal errors is logged once.
    state["poll_error"] = error and error["message"]
    state["polls"] += 1
    if job.phase == "cancel" and not error:
        state["cancel"] = "sent"
        view.log("job.cancel_sent", job)
        nodes.ready(view, job, "poll")
    elif job.stopping and not view.spec(job).options["cancellable"]:
        stop_waiting(view, job)
    elif state["deadline"] is not None and view.now >= state["deadline"]:
        stop_waiting(view, job, "job_deadline")
    elif job.phase == "poll" and (state.get("cancel") == "wanted" and state.pop("cancel_now", False)):
        nodes.ready(view, job, "cancel")
    else:
        _wait(view, job)


def failed(view: RunView, job: Node, failure: Failed) -> None:
    if failure.code in _REFUSALS:
        job.state["abandoned"] = True  # So a retry polls again, and does not submit.
    nodes.fail(view, job, failure.code, failure.message, **failure.details)


def wake(view: RunView, job: Node) -> None:
    # A `cancel` that keeps raising takes turns with the polls, so that the job's end is still noticed.
    cancel = job.state.get("cancel") == "wanted" and job.state["polls"] % 2 == 0
    nodes.ready(view, job, "cancel" if cancel else "poll")


def request_cancel(view: RunView, job: Node, by: str | None = None) -> None:
    """Only asks. The job counts as cancelled when a poll says so."""
    if not view.spec(job).options["cancellable"]:
        if job.status != "running":
            stop_waiting(view, job)
    elif "cancel" not in job.state:
        job.state["cancel"] = "wanted"
        view.save(job)
        view.log("job.cancel_requested", job, by=by)
        if job.status != "running":
            nodes.ready(view, job, "cancel")
        else:
            job.state["cancel_now"] = True


def cancelled(view: RunView, job: Node) -> None:
    job.state["cancel"] = "confirmed"
    error = nodes.error_of(job, "job_cancelled", f"The remote side cancelled job {job.name!r}.")
    nodes.cancel(view, job, None if job.stopping else error, confirmed=True)


def stop_waiting(view: RunView, job: Node, code: str = "job_abandoned", by: str | None = None) -> None:
    job.state["abandoned"] = True
    view.log("job.stopped_waiting", job, by=by, reason=code)
    if job.stopping:
        nodes.cancel(view, job, confirmed=False)
    else:
        why = "passed its deadline" if code == "job_deadline" else "is no longer waited for"
        nodes.fail(view, job, code, f"Job {job.name!r} {why}. It may still be running; a retry polls it again.")


def _wait(view: RunView, job: Node) -> None:
    options, state = view.spec(job).options, job.state
    if state.pop("poll_again", False) or waits.take_mail(view, job) is not None:
        wake(view, job)
        return
    interval = min(options["every"] * options["backoff"] ** min(state["polls"], 100), options["max_every"])
    waits.listen(view, job, min(view.now + interval, state["deadline"] or float("inf")))
