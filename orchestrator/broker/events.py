"""Sends Celery's task events, which Flower shows, in batches and on a connection of their own."""

from collections.abc import Iterable
from typing import Any

from ledgerflow.orchestrator.broker.consumer import Consumer

TaskEvent = tuple[str, dict[str, Any]]  # Its type, such as "task-started", and its fields.
BATCH_SIZE = 500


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
            dispatcher = app.events.Dispatcher(
                app.connection_for_write(),
                hostname=self._consumer.hostname,
                buffer_group=["task"],
                buffer_limit=BATCH_SIZE,
                buffer_while_offline=False,
            )
        for type, fields in events:
            dispatcher.send(type, **fields)
        dispatcher.flush()
        self._dispatcher = dispatcher
