"""The tasks, threads and programs that one call of an async function started, which can outlive that call."""

import asyncio
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from typing import Any

from ledgerflow.authoring.values import Cancelled, Fail

Task = asyncio.Task[Any]
# A client may have started a task or a program that never ends, so the wait for those has a limit.
WAIT_SECONDS = 10.0
current: ContextVar["Spawned | None"] = ContextVar("ledgerflow_spawned", default=None)


class Spawned:
    """`source` is the user's function. Tasks are recorded only if it `acts`, since only then do they matter."""

    def __init__(self, source: object = None, *, acts: bool = False, overdue: Callable[[], bool] | None = None) -> None:
        self.source, self.acts, self.overdue = source, acts, overdue
        self.closed = False
        self.programs: list[asyncio.SubprocessTransport] = []
        self.may_have_acted = False  # The call failed, but its error does not speak for all that it started.
        self._executor: Executor | None = None
        self._lock = threading.Lock()
        self._jobs: set[Future[Any]] = set()
        # By parent: its child tasks, in groups of those that ran side by side.
        self._groups: dict[Task | None, list[list[Task]]] = {}

    def is_overdue(self) -> bool:
        overdue = self.overdue  # Another thread may be closing this.
        return overdue is not None and overdue()

    def submit(self, executor: Executor | None, function: Callable[..., Any], *args: Any) -> Future[Any] | None:
        """The default executor is this call's own, so that no other can use up its threads. None once closed."""
        with self._lock:
            if self.closed:
                return None
            if executor is None:
                executor = self._executor = self._executor or ThreadPoolExecutor(thread_name_prefix="ledgerflow-call")
            job = executor.submit(function, *args)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    def add_task(self, task: Task, parent: Task | None) -> None:
        if self.acts:
            groups = self._groups.setdefault(parent, [])
            if not groups or all(sibling.done() for sibling in reversed(groups[-1])):
                groups.append([])
            groups[-1].append(task)

    def note_failure(self, error: BaseException) -> None:
        """Called by the function's own task as it fails, before anything else on the loop can move."""
        if self.acts and any(isinstance(leaf, Fail | Cancelled) for leaf in leaves(error)):
            # Not those that the function has cancelled itself, nor those that only close an async generator.
            left = (task for task in self._tasks() if not task.cancelling() and inspect.iscoroutine(task.get_coro()))
            self.may_have_acted = (
                not all(task.done() for task in left)
                or self._threads_run()
                or self._programs_run()
                or not all(gave_up(_error_of(task)) for task in self._siblings(error))
            )

    def wait(self) -> bool:
        """Wait for what still runs, and say whether all of it has ended.

        Tasks are not cancelled: one may belong to a client that other attempts share.
        """
        for job in list(self._jobs):
            job.cancel()  # Only if it has not begun.
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            # In this order, since a task may start a thread or a program as its last step.
            busy = not all(task.done() for task in self._tasks()) or self._programs_run()
            if not self._threads_run() and (not busy or time.monotonic() > deadline):
                return not busy
            time.sleep(0.02)

    def close(self) -> None:
        """What is left over goes on, but is no longer recorded."""
        with self._lock:
            self.closed, self.overdue, self._groups, self.programs = True, None, {}, []
        if self._executor:
            self._executor.shutdown(wait=False)

    def _tasks(self) -> list[Task]:
        return [task for groups in list(self._groups.values()) for group in groups for task in group]

    def _siblings(self, error: BaseException) -> Iterator[Task]:
        """The tasks that ran side by side with the code that raised this error."""
        raised = {id(leaf) for leaf in leaves(error)}

        def passed_on(ending: BaseException | None) -> bool:
            return ending is not None and any(id(leaf) in raised for leaf in leaves(ending))

        for parent, groups in self._groups.items():
            ending = error if parent is asyncio.current_task() else parent and _error_of(parent)
            if isinstance(ending, BaseExceptionGroup) and passed_on(ending):
                yield from groups[-1]  # The body of a task group may be what raised.
            for group in groups:
                if any(passed_on(_error_of(task)) for task in group):
                    yield from group

    def _programs_run(self) -> bool:
        return any(program.get_returncode() is None for program in self.programs)

    def _threads_run(self) -> bool:
        return bool(self._jobs) or any(context.get(current) is self for context in _anyio_jobs())


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, however deep, or else the one exception."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def gave_up(error: BaseException | None) -> bool:
    """Whether the error holds only `Fail` and `Cancelled`, by which code says that it took no effect."""
    return error is not None and all(isinstance(leaf, Fail | Cancelled) for leaf in leaves(error))


def _error_of(task: Task) -> BaseException | None:
    return task.exception() if task.done() and not task.cancelled() else None


def _anyio_jobs() -> Iterator[Context]:
    """The context of each call in anyio's threads. They bypass the loop's executor, and anyio has no hook."""
    for thread in threading.enumerate():
        if type(thread).__module__.startswith("anyio.") and (queue := getattr(thread, "queue", None)):
            yield from (job[0] for job in list(queue.queue) if job)
            top = sys._current_frames().get(thread.ident or 0)
            for frame, _ in traceback.walk_stack(top) if top else ():
                ours = frame.f_globals.get("__name__") == type(thread).__module__
                if ours and isinstance(context := frame.f_locals.get("context"), Context):
                    yield context
