"""Steering a run. Each route answers with the run's state after the change."""

from ledgerflow.authoring.options import Budget
from ledgerflow.web import access, forms, headers, shapes
from ledgerflow.web.access import Operator, Signaller, TheRun
from ledgerflow.web.replies import Json

router = access.router("controls", "/api/runs/{run_id}")


@router.post("/signal", response_model=shapes.State)
def signal(who: Signaller, run: TheRun, form: forms.Signal, idempotency_key: headers.IdempotencyKey = None) -> Json:
    """Deliver an event to a `wait_for`, or wake a `job`. A repeated `key` is delivered once."""
    run.signal(form.name, form.payload, key=headers.key(idempotency_key, form.key), by=who.name)
    return Json(run.state())


@router.post("/cancel", response_model=shapes.State)
def cancel(who: Operator, run: TheRun, form: forms.Cancel | None = None) -> Json:
    """Start nothing more but clean-up."""
    run.cancel(wait_for_jobs=(form or forms.Cancel()).wait_for_jobs, by=who.name)
    return Json(run.state())


@router.post("/retry", response_model=shapes.State)
def retry(who: Operator, run: TheRun, form: forms.Retry | None = None) -> Json:
    """Run what failed again, or only the node at `path`. All other results are kept."""
    form = form or forms.Retry()
    run.retry(form.path, add_budget=Budget(**dict(form.add_budget)) if form.add_budget else None, by=who.name)
    return Json(run.state())


@router.post("/skip", response_model=shapes.State)
def skip(who: Operator, run: TheRun, form: forms.AtNode) -> Json:
    """Go on without a node that failed or has not started."""
    run.skip(form.path, by=who.name)
    return Json(run.state())


@router.post("/supply", response_model=shapes.State)
def supply(who: Operator, run: TheRun, form: forms.Supply) -> Json:
    """Give by hand the output of a node that failed or has not started."""
    run.supply(form.path, form.output, by=who.name)
    return Json(run.state())


@router.post("/resolve", response_model=shapes.State)
def resolve(who: Operator, run: TheRun, form: forms.Resolve) -> Json:
    """Settle an unknown outcome: it happened, with this `output`; or it did not, and may run again."""
    given = form.output is not None or ("output" in form.model_fields_set and form.happened is None)
    run.resolve(form.path, happened=form.happened, by=who.name, **({"output": form.output} if given else {}))
    return Json(run.state())


@router.post("/stop-waiting", response_model=shapes.State)
def stop_waiting(who: Operator, run: TheRun, form: forms.AtNode) -> Json:
    """Stop polling a job. It fails here, and may go on there."""
    run.stop_waiting(form.path, by=who.name)
    return Json(run.state())


@router.post("/request-cancel", response_model=shapes.State)
def request_cancel(who: Operator, run: TheRun, form: forms.AtNode) -> Json:
    """Ask the remote side to cancel a job."""
    run.request_cancel(form.path, by=who.name)
    return Json(run.state())


@router.post("/rollback", response_model=shapes.State)
def rollback(who: Operator, run: TheRun) -> Json:
    """Run the compensations of an ended run's actions, latest first."""
    run.rollback(by=who.name)
    return Json(run.state())


@router.post("/fork", response_model=shapes.State)
def fork(who: Operator, run: TheRun, form: forms.Fork, idempotency_key: headers.IdempotencyKey = None) -> Json:
    """Start a new run that reuses this one's results up to `path`. Answers with the new run's state."""
    return Json(run.fork(form.path, key=headers.key(idempotency_key, form.key), by=who.name).state())
