"""The Celery tasks. Each only names a ledger row, so a duplicate delivery does nothing."""

import json
import logging
from typing import Any

from celery import Celery, signals

from ledgerflow.models import payloads, refusals
from ledgerflow.models.errors import InvalidInput, LedgerflowError, LedgerUnavailable
from ledgerflow.models.ledger import Ledger
from ledgerflow.orchestrator import celery_app, starts
from ledgerflow.orchestrator.service import patiently
from ledgerflow.worker.runtime import Errand, Runtime

log = logging.getLogger(__name__)
_START_OPTIONS = ("key", "trace_id", "priority", "tenant")


def register(app: Celery, runtime: Runtime, queues: dict[str, str]) -> None:
    """`queues` gives the name that workflows use for each broker queue."""
    # The monitor sends the events, because Celery would call a recorded failure a success.
    options: dict[str, Any] = {"bind": True, "send_events": False, "typing": False, "shared": False}

    def serve(request: Any, run_id: str, path: str, ticket: int | None) -> None:
        chord = request.chord["args"][1] if request.chord else None
        # The tracer costs a fifth of a step, and only the receivers of its signals can tell that it is there.
        traced = signals.task_prerun.receivers or signals.task_postrun.receivers or signals.task_success.receivers
        queue = queues[request.delivery_info["routing_key"]]
        runtime.serve(run_id, path, ticket, queue, chord, in_place if traced else runtime.advance)

    def in_place(errand: Errand) -> None:
        assert errand.attempt is not None
        row = errand.attempt.node
        task_id = celery_app.task_id(row.run_id, row.born, row.ticket)
        request = {"id": task_id, "root_id": row.run_id, "errand": errand}
        tasks[celery_app.NODE_TASK].__trace__(task_id, (row.run_id, row.path, row.ticket), {}, request)

    @app.task(name=celery_app.NODE_TASK, **options)
    def node(task: Any, run_id: str, path: str, ticket: int) -> None:
        request = task.request
        if errand := request.get("errand"):
            runtime.advance(errand)
        else:
            serve(request, run_id, path, ticket)

    @app.task(name=celery_app.JOIN_TASK, **options)
    def join(task: Any, run_id: str, path: str) -> None:
        serve(task.request, run_id, path, None)

    @app.task(name=celery_app.START_TASK, **options)
    def start(task: Any, workflow: Any = None, input: Any = None, *extra: Any, **given: Any) -> str | None:
        return patiently(lambda: _start(runtime.host.ledger, task.request.id, workflow, input, extra, given))

    tasks: Any = app.tasks


def _start(ledger: Ledger, task_id: str, workflow: Any, input: Any, extra: Any, given: dict[str, Any]) -> str | None:
    # With no key, the task's id stands in, so that a redelivery starts nothing more.
    options = {**given, "key": given.get("key") or f"celery:{task_id}", "by": "celery"}
    try:
        if extra or not isinstance(workflow, str) or not set(given) <= set(_START_OPTIONS):
            raise InvalidInput(f"Send args=[workflow, input], and in kwargs only {', '.join(_START_OPTIONS)}.")
        return starts.start(ledger, workflow, [starts.Start({} if input is None else input, **options)])[0]
    except LedgerUnavailable:
        raise
    except LedgerflowError as error:
        log.warning("A start sent through the broker was refused: %s", error)
        text = json.dumps(input, default=str)[: payloads.MAX_BYTES]
        refusals.record(ledger.db, task_id, workflow, given.get("key"), text, error)
        return None
