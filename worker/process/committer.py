"""Group commit: all the transitions that are waiting go to the ledger in one statement, with no added delay.

There is no committer thread. A thread that finds nobody writing writes for everyone, so a lone one pays for no hop.
The transitions of runs that were found locked are written in batches of their own, so that only they wait.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ledgerflow.common import outages
from ledgerflow.common.errors import NotFound, RunLocked
from ledgerflow.common.service import with_retries
from ledgerflow.models.ledger import set_aside
from ledgerflow.models.ledger.ledger import Ledger, Transition
from ledgerflow.models.ledger.view import RunView

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_BATCH, MAX_BATCH_BYTES = 250, 16 * 2**20
CLAIM_SECONDS = 1.0  # A run that has been locked for longer gets no more of this worker's threads.
RETRY_PAUSE, FORGET_SECONDS = 0.02, 60


class _Locked(NamedTuple):
    since: float
    seen: float


class Committer:
    def __init__(self, ledger: Ledger) -> None:
        self._db = ledger.db
        self._views: dict[str, RunView] = {}
        self._writer, self._writer_of_locked = _BatchWriter(ledger, self._views), _BatchWriter(ledger, self._views)
        self._locked: dict[str, _Locked] = {}

    def transact(self, run_id: str, change: Callable[[RunView], T], path: str | None = None, size: int = 0) -> T:
        """Waits out an outage or a lock. After a lost reply, `change` runs again and may find its own earlier write."""
        transition, tries = Transition(run_id, change, path), 0
        while not self._try(transition, size):
            if (tries := tries + 1) % 100 == 5:
                log.warning("Waiting for a run. %s", transition.error)
            time.sleep(RETRY_PAUSE)
        result: T = transition.outcome()
        return result

    def claim(self, run_id: str, change: Callable[[RunView], T], path: str) -> T | None:
        """Like `transact`, but None if the run stays locked or the row is set aside. Recovery sends it again."""
        transition = Transition(run_id, change, path)
        while not self._stays_locked(run_id):
            if not self._try(transition, 0):
                time.sleep(RETRY_PAUSE)
            elif transition.error is None or isinstance(transition.error, NotFound):
                result: T = transition.outcome()
                return result
            else:
                self._set_aside(run_id, path, "start it", transition.error)
                break
        return None

    def keep_result(self, key: tuple[str, str, int], payload: str, error: Exception) -> None:
        """Store a finished action's result that its run could not take. Recovery hands it in later."""
        run_id, path, ticket = key
        self._set_aside(run_id, path, "record its result", error, set_aside.Result(ticket, payload))

    def forget(self, run_id: str) -> None:
        """Drop a run's view once no thread here works on it. Keeping one is never wrong, only memory."""
        self._views.pop(run_id, None)

    def _try(self, transition: Transition, size: int) -> bool:
        """False if it has to be tried again."""
        run_id = transition.run_id
        locked = self._locked.get(run_id)
        (self._writer_of_locked if locked else self._writer).write(transition, size)
        if isinstance(transition.error, RunLocked):
            now = time.monotonic()
            self._locked = {id: one for id, one in self._locked.copy().items() if now - one.seen < FORGET_SECONDS}
            self._locked[run_id] = _Locked(locked.since if locked else now, now)
        elif locked:
            self._locked.pop(run_id, None)
        return transition.error is None or not outages.passes(transition.error)

    def _stays_locked(self, run_id: str) -> bool:
        locked = self._locked.get(run_id)
        if locked is None or time.monotonic() - locked.seen > CLAIM_SECONDS:
            return False
        return locked.seen - locked.since > CLAIM_SECONDS

    def _set_aside(
        self, run_id: str, path: str, doing: str, error: Exception, result: set_aside.Result | None = None
    ) -> None:
        with_retries(lambda: set_aside.add(self._db, run_id, path, doing, error, result))


class _Waiter:
    __slots__ = ("done", "size", "transition", "turn")

    def __init__(self, transition: Transition, size: int) -> None:
        self.transition, self.size, self.done = transition, size, False
        self.turn = threading.Lock()  # Released when it is done, or when it is to write next.
        self.turn.acquire()


class _BatchWriter:
    def __init__(self, ledger: Ledger, views: dict[str, RunView]) -> None:
        self._ledger, self._views = ledger, views
        self._lock = threading.Lock()
        self._waiting: list[_Waiter] = []
        self._served: list[_Waiter] = []
        self._writing = False

    def write(self, transition: Transition, size: int) -> None:
        """Returns once the transition has its result or its error."""
        waiter = _Waiter(transition, size)
        with self._lock:
            self._waiting.append(waiter)
            follows, self._writing = self._writing, True
        if follows:
            waiter.turn.acquire()
        if not waiter.done:
            self._write_batch()

    def _write_batch(self) -> None:
        with self._lock:
            count = size = 0
            while count < min(len(self._waiting), MAX_BATCH) and size < MAX_BATCH_BYTES:
                size += self._waiting[count].size
                count += 1
            waiters, self._waiting = self._waiting[:count], self._waiting[count:]
        self._wake_served()
        batch = [waiter.transition for waiter in waiters]
        try:
            with_retries(lambda: self._ledger.apply(batch, self._views))
        except Exception as error:
            for transition in batch:
                transition.error = error
        self._served = waiters
        with self._lock:
            if self._waiting:
                # The next writer wakes this batch's threads, so their steps overlap its commit.
                self._waiting[0].turn.release()
            else:
                self._wake_served()
                self._writing = False

    def _wake_served(self) -> None:
        served, self._served = self._served, []
        for waiter in served:
            waiter.done = True
            waiter.turn.release()
