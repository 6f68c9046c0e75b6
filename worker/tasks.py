"""The Celery tasks. Each only names a ledger row, so a duplicate delivery does nothing."""

import json
import logging
import uuid
from typing import Any

from celery import Celery, signals
from celery.worker.consumer import consumer

from ledgerflow.models import payloads, refusals
from ledgerflow.models.errors import InvalidInput, LedgerflowError, LedgerUnavailable
from ledgerflow.models.ledger import Ledger
from ledgerflow.orchestrator import celery_app, starts
from ledgerflow.orchestrator.service import patiently
from ledgerflow.worker.runtime import Errand, Runtime

log = logging.getLogger(__name__)
_START_OPTIONS = ("key", "trace_id", "priority", "tenant")
_QUOTING = ("UNKNOWN_TASK_ERROR", "INVALID_TASK_ERROR", "MESSAGE_DECODE_ERROR", "UNKNOWN_FORMAT")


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
    def start(task: Any, /, *args: Any, **given: Any) -> str | None:
        return patiently(lambda: _start(runtime.host.ledger, task.request.id, args, given))

    def refuse(message: Any, **_: object) -> None:
        headers = message.headers or {}
        error = InvalidInput(
            f"A message for the task {str(headers.get('task'))[:100]!r}, as {str(message.content_type)[:100]}, "
            f"was dropped. To start a run, send the task {celery_app.START_TASK!r} as JSON."
        )
        log.warning("%s", error)
        refusals.record(runtime.host.ledger.db, str(headers.get("id") or uuid.uuid4()), "", None, None, error)

    signals.task_unknown.connect(refuse, weak=False)
    signals.task_rejected.connect(refuse, weak=False)
    logging.getLogger(consumer.__name__).addFilter(_without_body)
    tasks: Any = app.tasks


def _without_body(record: logging.LogRecord) -> bool:
    """Celery quotes the whole of a message that it cannot use, and a start's input may hold secrets."""
    if any(record.msg is getattr(consumer, name) for name in _QUOTING):
        record.msg, record.args, record.exc_info = "Celery dropped a message that it could not use.", (), None
    return True


def _start(ledger: Ledger, task_id: str, args: tuple[Any, ...], given: dict[str, Any]) -> str | None:
    options = {**dict(zip(("workflow", "input"), args, strict=False)), **given}
    repeated = len(options) < len(args) + len(given)
    workflow, input = options.pop("workflow", None), options.pop("input", None)
    try:
        if repeated or not isinstance(workflow, str) or not set(options) <= set(_START_OPTIONS):
            raise InvalidInput(f"Send args=[workflow, input], and in kwargs only {', '.join(_START_OPTIONS)}.")
        if options.get("key") is None:
            options["key"] = f"celery:{task_id}"  # So that a redelivery starts nothing more.
        return starts.start(ledger, workflow, [starts.Start({} if input is None else input, **options, by="celery")])[0]
    except LedgerUnavailable:
        raise
    except Exception as cause:  # Whatever it was, the sender cannot hear of it, so operators must.
        unforeseen = InvalidInput(f"It could not be recorded ({type(cause).__name__}). Check the types of its options.")
        error = cause if isinstance(cause, LedgerflowError) else unforeseen
        log.warning("A start sent through the broker was refused: %s", error)
        text = json.dumps(input, default=str)[: payloads.MAX_BYTES]
        refusals.record(ledger.db, task_id, workflow, given.get("key"), text, error)
        return None
