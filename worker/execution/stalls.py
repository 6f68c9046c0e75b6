"""Notices when an `async def` blocks the loop that users' code shares, and which one it is."""

import asyncio
import inspect
import itertools
import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

from ledgerflow.common.service import every
from ledgerflow.worker.execution import event_loop
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.resources import name_of

log = logging.getLogger(__name__)
# Time is counted in checks, which stop with the loop when the process is paused or another thread holds the GIL.
CHECK_SECONDS = 0.1
STALLED_CHECKS = 10  # The loop has not come round for this long,
BLOCKING_CHECKS = 3  # and one callback has run for this long. Otherwise it is only busy.
LATE_SECONDS = 0.05  # A check that is this late shows that the whole process is slow, and does not count.


class Stalls:
    def __init__(self) -> None:
        self.since: float | None = None  # When the present stall was noticed.
        self.names: set[str] = set()  # Of the functions that were caught blocking.
        self._blocking: set[int] = set()  # By id, since not every callable can be hashed.
        self._answered = threading.Event()
        self._answered.set()
        self._unanswered_checks = self._callback_checks = 0
        self._callback: FrameType | None = None
        self._checked = time.monotonic()

    def watch(self, stop: threading.Event) -> None:
        """Check until `stop`. A worker with no async code is spared the wake-ups."""

        def begin() -> None:
            event_loop.shared_loop_started.wait()
            every(CHECK_SECONDS, "event loop check", self.check, stop, first=0)

        threading.Thread(target=begin, name="ledgerflow-event loop check", daemon=True).start()

    def check(self) -> None:
        previous, self._checked = self._checked, time.monotonic()
        if not (loop := event_loop.started("async")):
            return
        if self._answered.is_set():
            self.since, self._callback, self._unanswered_checks = None, None, 0
            self._answered.clear()
            loop.call_soon_threadsafe(self._answered.set)
            return
        if self._checked - previous > CHECK_SECONDS + LATE_SECONDS:
            return
        self._unanswered_checks += 1
        task = asyncio.current_task(loop)
        stack = _callback_stack(loop)
        callback = stack[-1] if stack else None
        self._callback_checks = self._callback_checks + 1 if callback and callback is self._callback else 1
        self._callback = callback
        if self._unanswered_checks >= STALLED_CHECKS and self._callback_checks >= BLOCKING_CHECKS:
            self.since = self.since or time.monotonic()
            # A slow import happens once, and would happen every time in a new process.
            importing = any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in stack)
            if self._callback_checks >= STALLED_CHECKS and not importing and task is asyncio.current_task(loop):
                self._note(loop.sources.get(task) if task else None, stack)

    def threatens(self, attempt: Attempt) -> bool:
        """Whether the attempt would wait for a stalled loop, or is likely to stall it."""
        if self.since is None and not self._blocking:
            return False
        functions = list(_functions(attempt))
        if any(id(function) in self._blocking for function in functions):
            return True
        hooks = [hook for one in attempt.workflow.hooks for hook in (one.before, one.after) if hook]
        return self.since is not None and any(map(_is_async, functions + hooks))

    def _note(self, source: object, stack: list[FrameType]) -> None:
        name = name_of(source) if source else "A hook, callback or background task"
        if source:
            self._blocking.add(id(source))
        if name not in self.names:
            self.names = self.names | {name}  # A new set, since another thread reads it.
            lines = (f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}" for frame in stack)
            log.warning(
                "%s is blocking the event loop that all async nodes share.%s Make it a plain `def`, or move the "
                "blocking call into `asyncio.to_thread`. It is at:\n%s",
                name,
                " From now on it runs in a process of its own." if source else "",
                "\n".join(lines),
            )


def _callback_stack(loop: event_loop.Loop) -> list[FrameType]:
    """The frames of the callback that the loop is running, innermost first."""
    top = sys._current_frames()[loop.thread.ident or 0]
    frames = (frame for frame, _ in traceback.walk_stack(top))
    stack = list(itertools.takewhile(lambda frame: frame.f_code.co_name != "_run_once", frames))
    return stack if stack and stack[-1].f_code.co_name == "_run" else []


def _functions(attempt: Attempt) -> Iterator[object]:
    """The user's functions that an attempt may call, with the factories of their resources."""
    for role, function in attempt.code.functions.items():
        if role in attempt.claim.sources or role == "check":
            yield function.call
            yield from (parameter.resource.factory for parameter in function.parameters if parameter.resource)


def _is_async(function: object) -> bool:
    forms = (function, inspect.unwrap(function), type(function).__call__)  # type: ignore[arg-type]
    return any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)
