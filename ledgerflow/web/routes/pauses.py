"""Pausing and resuming a run or a workflow. Doing either twice changes nothing."""

from ledgerflow.models import documents
from ledgerflow.web import access
from ledgerflow.web.access import Follower, Operator, ScopedClient, TheRun
from ledgerflow.web.replies import Json

router = access.router("pauses", "/api")


class Pauses(documents.Document):
    paused: dict[str, documents.Pause]
    """By workflow."""


@router.post("/runs/{run_id}/pause", response_model=documents.State)
def pause_run(who: Operator, run: TheRun) -> Json:
    """What is running finishes, and nothing new begins."""
    run.pause(by=who.name)
    return Json(run.state())


@router.post("/runs/{run_id}/resume", response_model=documents.State)
def resume_run(who: Operator, run: TheRun) -> Json:
    run.resume(by=who.name)
    return Json(run.state())


@router.get("/pauses", response_model=Pauses)
def list_pauses(_: Follower, client: ScopedClient) -> Json:
    """The workflows that are paused."""
    return Json({"paused": client.paused()})


@router.post("/workflows/{name}/pause", response_model=Pauses)
def pause_workflow(who: Operator, client: ScopedClient, name: str) -> Json:
    """Pause all of its runs, and those that start later. A token that is limited to tenants may not."""
    client.pause(workflow=name, by=who.name)
    return Json({"paused": client.paused()})


@router.post("/workflows/{name}/resume", response_model=Pauses)
def resume_workflow(who: Operator, client: ScopedClient, name: str) -> Json:
    """A run that was paused by itself stays paused."""
    client.resume(workflow=name, by=who.name)
    return Json({"paused": client.paused()})
