"""The reply to a request that hands in a value, whose validators a worker may not have run yet."""

from typing import Any

from ledgerflow.client import Run
from ledgerflow.web import shapes
from ledgerflow.web.replies import Json

CHECKING: dict[int | str, dict[str, Any]] = {
    202: {"model": shapes.Checking, "description": "A worker has yet to check the value, and may still refuse it."}
}


def state_after(run: Run, acceptance: str) -> Json:
    return Json({**run.state(), "acceptance": acceptance}, 202) if acceptance == "checking" else Json(run.state())
