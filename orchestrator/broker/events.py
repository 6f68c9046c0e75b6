"""Sends Celery's task events, which Flower shows, in batches and on a connection of their own."""

import itertools
import time
from collections.abc import Iterable
from typing import Any

import orjson
from celery.utils.time import utcoffset

from ledgerflow.orchestrator.broker.consumer import Consumer

TaskEvent = tuple[str, dict[str, Any]]  # Its type, such as "task-started", and its fields.
BATCH_SIZE = 1500


class TaskEvents:
    """For one thread at a time."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._dispatcher: Any = None

    @property
    def wanted(self) -> bool:
        """Whether a monitor has turned task events on. Celery notes that on the consumer's own dispatcher."""
        theirs = self._consumer.event_dispatcher
        return bool(theirs and (not theirs.groups or "task" in theirs.groups))

    def send(self, events: Iterable[TaskEvent]) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None  # If sending fails, the next call connects afresh.
        if dispatcher is None:
            app = self._consumer.app
            dispatcher = app.events.Dispatcher(app.connection_for_write(), hostname=self._consumer.hostname)
        # What the dispatcher's own buffer would send, at a fifth of the cost.
        sender = {"hostname": dispatcher.hostname, "pid": dispatcher.pid, "utcoffset": utcoffset()}
        common = sender | {"clock": dispatcher.clock.forward(), "timestamp": time.time()}
        whole = ({**common, "type": type, **fields} for type, fields in events)
        while batch := list(itertools.islice(whole, BATCH_SIZE)):
            dispatcher.producer.publish(
                orjson.dumps(batch),
                content_type="application/json",
                content_encoding="utf-8",
                routing_key="task.multi",
                declare=[dispatcher.exchange],
                headers=dispatcher.headers,
                delivery_mode=dispatcher.delivery_mode,
            )
        self._dispatcher = dispatcher
