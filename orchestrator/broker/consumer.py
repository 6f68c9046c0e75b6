"""Celery's worker, as the worker and the beat process run it."""

import gc
import logging
import os
import socket
import time
import warnings
from typing import Any

from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.worker import consumer, state

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.orchestrator.broker import connections, django_fixup, health, names
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.pool import ThreadPool

log = logging.getLogger(__name__)
_Consumer: Any = consumer.Consumer
_state: Any = state
# The user's receivers of these are written for their own worker, and would be handed ours to change or publish with.
_LIFECYCLE_SIGNALS = (
    "setup_logging",
    "celeryd_init",
    "celeryd_after_setup",
    "worker_init",
    "worker_ready",
    "worker_shutting_down",
    "worker_shutdown",
    "heartbeat_sent",
    "task_received",
)


class Hooks:
    """What the process wants to hear of."""

    def on_ready(self, consumer: "Consumer") -> None:
        pass

    def on_shutdown(self) -> None:
        pass

    def on_unusable(self, message_id: str | None, task: str, content_type: str) -> None:
        """A message in one of our queues is about to be dropped."""


class Consumer(_Consumer):  # type: ignore[misc]
    hooks = Hooks()

    def ensure_connected(self, conn: Any) -> Any:
        """Wait until Redis takes writes. Celery's pauses grow to 30 s, and it restarts in a loop on a replica."""
        while True:
            _state.maybe_shutdown()
            try:
                health.try_write(self.app.backend.client)
                return conn.ensure_connection(max_retries=0)
            except BROKER_ERRORS as error:
                connections.outage.report(error)
                time.sleep(connections.RETRY_SECONDS)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        connections.outage.report(exc)  # Celery names only its type.
        with warnings.catch_warnings(action="ignore", category=CPendingDeprecationWarning):  # About a default we set.
            super().on_connection_error_after_connected(exc)

    def take_starts(self, wanted: bool) -> None:
        """Start or stop consuming the queue of starts. Any thread may call this, as often as it likes."""

        def change() -> None:
            if self.task_consumer and self.task_consumer.consuming_from(names.START_QUEUE) != wanted:
                (self.add_task_queue if wanted else self.cancel_task_queue)(names.START_QUEUE)

        if (names.START_QUEUE in self.app.amqp.queues.consume_from) != wanted:
            self.call_soon(change)

    # Celery's own handlers log the whole message, and a start's input may hold secrets.

    def on_unknown_message(self, body: object, message: Any, *_: object) -> None:
        headers = message.headers if isinstance(message.headers, dict) else {}
        try:
            self.hooks.on_unusable(headers.get("id"), str(headers.get("task")), str(message.content_type))
        except LedgerflowError as error:
            log.warning("A dropped message could not be recorded: %s", error)
        message.ack()

    on_unknown_task = on_invalid_task = on_unknown_message

    def on_decode_error(self, message: Any, exc: Exception) -> None:
        self.on_unknown_message(None, message)


def work(app: App, role: str, queues: list[str], concurrency: int, hooks: Hooks | None = None) -> None:
    """Run a Celery worker on threads until it is told to stop."""
    Consumer.hooks = hooks = hooks or Hooks()
    for name in _LIFECYCLE_SIGNALS:
        getattr(signals, name).receivers.clear()
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Stops Celery from taking over the root logger.
    signals.worker_ready.connect(lambda sender, **_: hooks.on_ready(sender), weak=False)
    signals.worker_shutting_down.connect(lambda **_: hooks.on_shutdown(), weak=False)
    warnings.filterwarnings("ignore", category=SecurityWarning)  # About pickle as root; only JSON is accepted.
    gc.set_threshold(20_000, 20, 20)  # Steps make many short-lived objects and almost no cycles.
    if role == "worker":
        django_fixup.install(app)
    _ = app.backend  # Made once, here: otherwise all the first tasks make one each, at the same time.
    worker = app.Worker(
        hostname=f"{role}-{os.getpid()}@{socket.gethostname()}",
        queues=queues,
        concurrency=concurrency,
        pool=ThreadPool,
        consumer_cls=Consumer,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    worker.start()
    if worker.exitcode and state.should_stop is None and state.should_terminate is None:  # Not told to stop.
        raise LedgerflowError("The worker stopped after an error that it could not recover from. See the log above.")
