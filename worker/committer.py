"""Group commit: all the transitions that are waiting go to the ledger in one statement, with no added delay.

There is no committer thread. A thread that finds nobody writing writes for everyone, so a lone one pays for no hop.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from ledgerflow.models.ledger import Ledger, Transition
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator.service import patiently

T = TypeVar("T")
MAX_BATCH, MAX_BATCH_BYTES = 250, 16 * 2**20


class _Waiter:
    __slots__ = ("done", "size", "transition", "turn")

    def __init__(self, transition: Transition, size: int) -> None:
        self.transition, self.size, self.done = transition, size, False
        self.turn = threading.Lock()  # Released when it is done, or when it is to write next.
        self.turn.acquire()


class Committer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._waiting: list[_Waiter] = []
        self._served: list[_Waiter] = []
        self._writing = False
        self._views: dict[str, RunView] = {}

    def transact(self, run_id: str, change: Callable[[RunView], T], path: str | None = None, size: int = 0) -> T:
        """Waits out an outage. After a lost reply, `change` runs again and may find its own earlier write."""
        waiter = _Waiter(Transition(run_id, change, path), size)
        with self._lock:
            self._waiting.append(waiter)
            follows, self._writing = self._writing, True
        if follows:
            waiter.turn.acquire()
        if not waiter.done:
            self._write()
        result: T = waiter.transition.outcome()
        return result

    def forget(self, run_id: str) -> None:
        """Drop a run's view once no thread here works on it. Keeping one is never wrong, only memory."""
        self._views.pop(run_id, None)

    def _write(self) -> None:
        with self._lock:
            count = size = 0
            while count < min(len(self._waiting), MAX_BATCH) and size < MAX_BATCH_BYTES:
                size += self._waiting[count].size
                count += 1
            waiters, self._waiting = self._waiting[:count], self._waiting[count:]
        self._wake_served()
        batch = [waiter.transition for waiter in waiters]
        try:
            patiently(lambda: self._ledger.apply(batch, self._views))
        except Exception as error:
            for transition in batch:
                transition.error = error
        self._served = waiters
        with self._lock:
            if self._waiting:
                # The next writer wakes them, so that they run while it waits for Postgres, not before it can begin.
                self._waiting[0].turn.release()
            else:
                self._wake_served()
                self._writing = False

    def _wake_served(self) -> None:
        served, self._served = self._served, []
        for waiter in served:
            waiter.done = True
            waiter.turn.release()
