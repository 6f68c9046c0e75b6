"""One event loop for all of a process's async code, so that clients and their pools can be shared."""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")
_starting = threading.Lock()


@functools.cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ledgerflow-async", daemon=True).start()
    return loop


class Running(Generic[T]):
    """Async work on the shared loop. Unlike a plain future's, `result` returns only once the work has really ended."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        with _starting:
            self._loop = _loop(os.getpid())
        self._future: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._start, work)

    def result(self) -> T:
        return self._future.result()

    def cancel(self) -> None:
        # Two hops, so that the work has begun, and can see the cancellation, by the time it comes.
        self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(self._task.cancel))

    def _start(self, work: Callable[[], Awaitable[T]]) -> None:
        async def settle() -> None:
            try:
                self._future.set_result(await work())
            except BaseException as error:  # Even SystemExit must not stop the loop.
                self._future.set_exception(error)

        self._task = self._loop.create_task(settle())
