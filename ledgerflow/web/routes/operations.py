"""Health, metrics and what only an administrator may do."""

from fastapi import Response
from fastapi.responses import PlainTextResponse

from ledgerflow.models.documents import Document
from ledgerflow.web import access, shapes
from ledgerflow.web.access import Admin, Anyone, ScopedClient, TheClient, TheRun, Viewer
from ledgerflow.web.replies import Json

router = access.router("operations")
open_router = access.router("operations", open=True)


class EngineStatus(Document):
    missing: list[str]
    """Those of `worker`, `orchestrator` and `beat` of which no process is alive."""


@open_router.get("/healthz", response_model=shapes.Health)
def get_health(client: TheClient) -> Json:
    """200 if the server can read the ledger, or else 503. It needs no credential."""
    client.workflows()
    return Json({"status": "ok"})


@router.get("/api/status", response_model=EngineStatus)
def get_engine_status(_: Anyone, client: ScopedClient) -> Json:
    """Which of the engine's processes are not running. It says nothing of any run."""
    return Json({"missing": client.ops.missing_roles()})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {"schema": {}}}}})
def get_metrics(_: Viewer, client: TheClient) -> Response:
    """In Prometheus's text format."""
    return PlainTextResponse(client.ops.metrics(), media_type="text/plain; version=0.0.4")


@router.get("/api/doctor", response_model=shapes.Checkup)
def get_checkup(_: Admin, client: TheClient) -> Json:
    """What `ledgerflow doctor` finds."""
    return Json({"findings": client.ops.doctor()})


@router.delete("/api/runs/{run_id}", status_code=204)
def erase_run(who: Admin, client: ScopedClient, run: TheRun) -> Response:
    """Erase a run's data for good."""
    client.ops.erase(run.id, by=who.name)
    return Response(status_code=204)
