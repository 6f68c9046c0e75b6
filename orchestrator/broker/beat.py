"""Celery beat, sending one task at a steady pace."""

import uuid
from typing import Any

from celery import beat

from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.orchestrator.broker import connections
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.sender import Sender

MOST_WAITING = 4  # One poll does the work of all, so ticks need not pile up behind a slow one.
_beat: Any = beat


def start(app: App, task: str, queue: str, seconds: float) -> Any:
    """Celery's own schedules and `expires` read the wall clock, so a step of that clock would stall or drop ticks."""
    sender = Sender(app)

    class Scheduler(_beat.Scheduler):  # type: ignore[misc]
        def tick(self) -> float:
            try:
                if sender.length(queue) < MOST_WAITING:
                    sender.send(queue, [sender.message(queue, task, str(uuid.uuid4()), (), deadline=0)])
            except BROKER_ERRORS as error:
                connections.outage.report(error)
            return seconds

    service = _beat.EmbeddedService(app, thread=True, scheduler_cls=Scheduler)
    service.start()
    return service
