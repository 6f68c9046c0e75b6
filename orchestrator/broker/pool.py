"""A Celery pool of threads that are all started beforehand, since starting one costs more than a whole step."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery.concurrency import base

log = logging.getLogger(__name__)
_base: Any = base
Task = Callable[[], object] | None  # None ends a thread.


class ThreadPool(_base.BasePool):  # type: ignore[misc]
    body_can_be_buffer = True
    signal_safe = False
    task_join_will_block = False  # The flag is global, and a step may wait for a task of the user's own app.

    def on_start(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Task] = deque()
        self._idle: list[SimpleQueue[Task]] = []  # The thread that worked last goes first: its memory is warm.
        self._threads = [
            threading.Thread(target=self._serve, name=f"ledgerflow-{i}", daemon=True) for i in range(self.limit)
        ]
        for thread in self._threads:
            thread.start()

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        self._submit(partial(_base.apply_target, target, args, kwargs, callback, accept_callback))

    def on_stop(self) -> None:
        """Waits for the tasks under way."""
        for _ in self._threads:
            self._submit(None)
        for thread in self._threads:
            thread.join()

    def _submit(self, task: Task) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(task)
            else:
                self._waiting.append(task)

    def _serve(self) -> None:
        inbox: SimpleQueue[Task] = SimpleQueue()
        while task := self._next(inbox):
            try:
                task()
            except BaseException:
                log.exception("A task broke out of Celery's tracer")

    def _next(self, inbox: SimpleQueue[Task]) -> Task:
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._idle.append(inbox)
        return inbox.get()
