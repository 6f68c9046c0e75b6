"""The Celery tasks. Each only names a ledger row, so a duplicate delivery does nothing."""

import json
import logging
import uuid
from collections.abc import Callable
from typing import Any

from ledgerflow.common.errors import InvalidInput, LedgerflowError, LedgerUnavailable
from ledgerflow.common.service import with_retries
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.stores import refusals
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.broker import messages, names
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.messages import Message
from ledgerflow.orchestrator.broker.ownership import Ownership
from ledgerflow.orchestrator.engine.controls import starts
from ledgerflow.worker.process.runtime import Delivery, Runtime

log = logging.getLogger(__name__)
_START_OPTIONS = ("key", "trace_id", "priority", "tenant", "labels")


def register(app: App, runtime: Runtime, queues: dict[str, str], ownership: Ownership) -> None:
    """`queues` gives the name that workflows use for each broker queue."""

    def begin(message: Message) -> None:
        run_id, path, *ticket = message.args  # A chord's callback has no ticket.
        task = node if ticket else join
        requests = [message.request]

        def as_task(row: Node, work: Callable[[], None]) -> None:
            args = (row.run_id, row.path, row.ticket)
            if requests:
                messages.trace(task, requests.pop(), args, work)
            elif messages.tracer_is_watched():  # It would double the cost of a handed-off step.
                request = {"id": names.task_id(row.run_id, row.ordinal, row.ticket), "root_id": row.run_id}
                messages.trace(node, request, args, work)
            else:
                work()

        delivery = Delivery(run_id, queues[message.queue], message.chord, as_task, message.finish)
        runtime.serve(delivery, path, *ticket)

    node, join = (
        app.define(name, bind=True, begin=staticmethod(begin))(messages.do_traced_work)
        for name in (names.NODE_TASK, names.JOIN_TASK)
    )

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
