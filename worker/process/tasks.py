"""The Celery tasks. Each only names a ledger row, so a duplicate delivery does nothing."""

import json
import logging
import uuid
from typing import Any

from ledgerflow.common.errors import InvalidInput, LedgerflowError, LedgerUnavailable
from ledgerflow.common.service import with_retries
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.stores import refusals
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.broker import consumer, names, requests
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.ownership import Ownership
from ledgerflow.orchestrator.engine.controls import starts
from ledgerflow.worker.process.runtime import Delivery, Runtime

log = logging.getLogger(__name__)
_START_OPTIONS = ("key", "trace_id", "priority", "tenant", "labels")


def register(app: App, runtime: Runtime, queues: dict[str, str], ownership: Ownership) -> None:
    """`queues` gives the name that workflows use for each broker queue."""

    def serve(request: Any, run_id: str, path: str, ticket: int | None) -> None:
        # Celery's tracer adds a fifth to a step's cost, so hand-offs skip it unless its signals have receivers.
        traced = consumer.tracer_is_watched()
        queue = queues[requests.queue_of(request)]
        runtime.serve(run_id, path, ticket, queue, requests.chord_of(request), in_place if traced else runtime.advance)

    def in_place(delivery: Delivery) -> None:
        assert delivery.attempt is not None
        row = delivery.attempt.node
        task_id = names.task_id(row.run_id, row.ordinal, row.ticket)
        consumer.trace(node, task_id, (row.run_id, row.path, row.ticket), requests.in_place(row.run_id, delivery))

    # A receiver of `task_prerun` may add keyword arguments that are meant for the user's own tasks.
    @app.define(names.NODE_TASK, bind=True)
    def node(task: Any, run_id: str, path: str, ticket: int, **_: object) -> None:
        request = task.request
        if delivery := requests.handed_value(request):
            runtime.advance(delivery)
        else:
            serve(request, run_id, path, ticket)

    @app.define(names.JOIN_TASK, bind=True)
    def join(task: Any, run_id: str, path: str, **_: object) -> None:
        serve(task.request, run_id, path, None)

    @app.define(names.START_TASK, bind=True)
    def start(task: Any, /, *args: Any, **given: Any) -> str | None:
        ownership.took_starts = True
        return with_retries(lambda: _start(runtime.host.ledger, task.request.id, args, given))


def refuse(ledger: Ledger, message_id: str | None, task: str, content_type: str) -> None:
    error = InvalidInput(
        f"A message for the task {task[:100]!r}, as {content_type[:100]}, "
        f"was dropped. To start a run, send the task {names.START_TASK!r} as JSON."
    )
    log.warning("%s", error)
    refusals.record(ledger.db, str(message_id or uuid.uuid4()), "", None, None, error)


def _start(ledger: Ledger, task_id: str, args: tuple[Any, ...], given: dict[str, Any]) -> str | None:
    options = {**dict(zip(("workflow", "input"), args, strict=False)), **given}
    repeated = len(options) < len(args) + len(given)
    workflow, input = options.pop("workflow", None), options.pop("input", None)
    try:
        if repeated or not isinstance(workflow, str) or not set(options) <= set(_START_OPTIONS):
            raise InvalidInput(f"Send args=[workflow, input], and in kwargs only {', '.join(_START_OPTIONS)}.")
        if options.get("key") is None:
            options["key"] = f"celery:{task_id}"  # So that a redelivery starts nothing more.
        return starts.start(ledger, workflow, [starts.Start({} if input is None else input, **options, by="celery")])[
            0
        ].id
    except LedgerUnavailable:
        raise
    except Exception as cause:  # The sender gets no reply, so any error is recorded for operators.
        unforeseen = InvalidInput(f"It could not be recorded ({type(cause).__name__}). Check the types of its options.")
        error = cause if isinstance(cause, LedgerflowError) else unforeseen
        log.warning("A start sent through the broker was refused: %s", error)
        text = json.dumps(input, default=str)[: payloads.MAX_BYTES]
        refusals.record(ledger.db, task_id, workflow, given.get("key"), text, error)
        return None
