"""A Celery pool on the app's threads, in which a task can wait for the ledger without holding one."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from celery.concurrency import base

from ledgerflow.common.threads import Job
from ledgerflow.orchestrator.broker.messages import Message

_base: Any = base


class ThreadPool(_base.BasePool):  # type: ignore[misc]
    """A task with the option `begin` is not called. `begin` gets its message, and has to see that it is finished."""

    body_can_be_buffer = True
    signal_safe = False
    task_join_will_block = False  # The flag is global, and a step may wait for a task of the user's own app.

    def on_start(self) -> None:
        self._threads = self.app.threads
        self._changed = threading.Condition()
        self._under_way = 0
        self._waiting: deque[Job] = deque()  # After a reconnection, Celery fetches more than the limit.
        self._finished: deque[Job] = deque()
        self._threads.start()

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        name, _id, request, body = args[:4]
        if begin := getattr(self.app.tasks[name], "begin", None):
            job = partial(self._begin, begin, request, body, accept_callback, callback)
        else:
            job = partial(self._call, partial(_base.apply_target, target, args, kwargs, callback, accept_callback))
        with self._changed:
            if self._under_way >= self.limit:
                self._waiting.append(job)
                return
            self._under_way += 1
        self._threads.submit(job)

    def on_stop(self) -> None:
        """Waits for the tasks under way."""
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way)
        self._threads.stop()

    def _call(self, task: Job) -> None:
        try:
            task()
        finally:
            self._make_room()

    def _begin(self, begin: Callable[[Message], None], request: Any, body: bytes, accept: Any, callback: Any) -> None:
        succeeded = (False, None, 0)  # As Celery's tracer reports it: whether it failed, its result and its seconds.
        finish = cache(partial(self._finish, partial(callback, succeeded)))  # Once only: `begin` may finish, then fail.
        try:
            accept(os.getpid(), time.monotonic())
            begin(Message.of(self.app, request, body, finish))
        except BaseException:
            finish()
            raise

    def _finish(self, acknowledge: Job) -> None:
        """An acknowledgement wakes the consumer's thread, so those that are due at one time go together."""
        self._finished.append(acknowledge)
        self._threads.follow_with(self._acknowledge)

    def _acknowledge(self) -> None:
        while True:
            try:
                acknowledge = self._finished.popleft()
            except IndexError:
                return
            self._call(acknowledge)

    def _make_room(self) -> None:
        with self._changed:
            if self._waiting:
                self._threads.follow_with(self._waiting.popleft())
            else:
                self._under_way -= 1
                self._changed.notify()
