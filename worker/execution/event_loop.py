"""A process's two event loops.

All users' code shares one, because clients and their pools work only on the loop that opened them. Model calls have
the other, which users' code cannot block.
"""

import asyncio
import contextvars
import functools
import logging
import math
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Generic, Literal, TypeVar
from weakref import WeakKeyDictionary

from ledgerflow.worker.execution import spawned
from ledgerflow.worker.execution.spawned import Spawned, Task

log = logging.getLogger(__name__)
T = TypeVar("T")
Purpose = Literal["async", "models"]
CANCEL_ROUNDS = 30  # Rounds of the loop in which a cancellation gets through nested task groups.
_loops: dict[tuple[Purpose, int], "Loop"] = {}
_starting = threading.Lock()
shared_loop_started = threading.Event()


class Loop(asyncio.SelectorEventLoop):
    """Runs on a thread of its own, cannot be stopped, and notes which call started each task, thread and program."""

    def __init__(self, purpose: Purpose) -> None:
        super().__init__()
        self.sources: WeakKeyDictionary[Task, object] = WeakKeyDictionary()  # The user's function behind each task.
        self.thread = threading.Thread(target=self._serve, name=f"ledgerflow-{purpose}", daemon=True)
        if purpose == "async":
            self.create_task(_lift_anyio_limit())
            shared_loop_started.set()
        self.thread.start()

    def create_task(self, coro: Any, **options: Any) -> Task:
        task: Task = super().create_task(coro, **options)
        if owner := _owner():
            self.sources[task] = owner.source
            owner.add_task(task, asyncio.current_task(self))
        return task

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        owner = _owner()

        def submit() -> asyncio.Future[T]:
            if owner and (job := owner.submit(executor, func, *args)):
                return asyncio.wrap_future(job, loop=self)
            return super(Loop, self).run_in_executor(executor, func, *args)

        async def submit_unless_cancelled() -> T:
            return await submit()

        # An action that blocked past its timeout has not seen its cancellation yet, and a thread would never see it.
        return self.create_task(submit_unless_cancelled()) if owner and owner.is_overdue() else submit()

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        return _noted(await super().subprocess_exec(*args, **options))

    async def subprocess_shell(self, *args: Any, **options: Any) -> Any:
        return _noted(await super().subprocess_shell(*args, **options))

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        owner = context.get(spawned.current) if context else None
        if owner and owner.overdue and isinstance(task := getattr(callback, "__self__", None), asyncio.Task):
            step = functools.partial(callback, *args)
            return super().call_soon(self._resume, owner, task, step, CANCEL_ROUNDS, context=context)
        return super().call_soon(callback, *args, context=context)

    def _resume(self, owner: Spawned, task: Task, step: Callable[[], object], rounds: int) -> None:
        """After a stall, a task's wake-up is ahead of its cancellation in the queue. This lets the latter pass it."""
        if rounds and owner.is_overdue() and not task.cancelling():
            super().call_soon(self._resume, owner, task, step, rounds - 1)
        else:
            step()

    def _serve(self) -> None:
        while True:  # asyncio lets SystemExit and KeyboardInterrupt out of a task or callback, and anyone call stop().
            try:
                self.run_forever()
            except BaseException as error:
                log.warning("A task or callback raised %s. The event loop goes on.", type(error).__name__)


def get(purpose: Purpose) -> Loop:
    with _starting:
        return started(purpose) or _loops.setdefault((purpose, os.getpid()), Loop(purpose))


def started(purpose: Purpose) -> Loop | None:
    return _loops.get((purpose, os.getpid()))


class Running(Generic[T]):
    """Async work on a loop. Unlike a plain future's, `result` returns only once the work has really ended."""

    def __init__(
        self,
        work: Callable[[], Awaitable[T]],
        purpose: Purpose = "async",
        *,
        owner: Spawned | None = None,
        context: contextvars.Context | None = None,
    ) -> None:
        self._loop = get(purpose)
        self._owner = owner or Spawned()
        self._future: Future[T] = Future()
        self._task: Task | None = None
        self._loop.call_soon_threadsafe(self._start, work, context)

    def result(self, after_failure: Callable[[], object] | None = None) -> T:
        """`after_failure` runs while what the work started is still on record."""
        try:
            return self._future.result()
        except BaseException:
            if after_failure:
                after_failure()
            raise
        finally:
            self._owner.close()

    def withdraw_if(self, stalled: Callable[[], bool]) -> bool:
        """Wait until the work begins. If the loop stalls first, see to it that it never does, and return True."""
        while not (self._future.running() or self._future.done()):
            try:
                self._future.exception(0.1)
            except TimeoutError:
                if stalled() and self._future.cancel():
                    self._owner.close()
                    return True
        return False

    def cancel(self) -> None:
        # Two hops, so that the work has begun, and can see the cancellation, by the time it comes.
        self._loop.call_soon_threadsafe(self._loop.call_soon, lambda: self._task and self._task.cancel())

    def _start(self, work: Callable[[], Awaitable[T]], context: contextvars.Context | None) -> None:
        owner = self._owner

        async def settle() -> None:
            if not self._future.set_running_or_notify_cancel():
                return
            spawned.current.set(owner)
            try:
                result = await work()
            except BaseException as error:
                try:
                    owner.note_failure(error)
                finally:
                    self._future.set_exception(error)
            else:
                self._future.set_result(result)

        self._task = self._loop.create_task(settle(), context=context)
        self._loop.sources[self._task] = owner.source


def _owner() -> Spawned | None:
    owner = spawned.current.get()
    return None if owner is None or owner.closed else owner


def _noted(started: tuple[asyncio.SubprocessTransport, Any]) -> tuple[asyncio.SubprocessTransport, Any]:
    if (owner := _owner()) and owner.acts:
        owner.programs.append(started[0])
    return started


async def _lift_anyio_limit() -> None:
    """anyio allows a loop 40 threads in all, which one attempt could take from the others."""
    import anyio.to_thread

    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf
