"""A Celery pool of threads that are all started beforehand, since starting one costs more than a whole step."""

import logging
import threading
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery.concurrency import base

log = logging.getLogger(__name__)
_base: Any = base


class ThreadPool(_base.BasePool):  # type: ignore[misc]
    body_can_be_buffer = True
    signal_safe = False

    def on_start(self) -> None:
        self._tasks: SimpleQueue[partial[None] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name=f"ledgerflow-{i}", daemon=True) for i in range(self.limit)
        ]
        for thread in self._threads:
            thread.start()

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        self._tasks.put(partial(_base.apply_target, target, args, kwargs, callback, accept_callback))

    def on_stop(self) -> None:
        """Waits for the tasks under way."""
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except BaseException:
                log.exception("A task broke out of Celery's tracer")
