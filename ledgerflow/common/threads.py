"""Threads that share a queue of jobs, and switch only when a job blocks.

Waking a thread costs more than a short job does. So a thread goes from job to job, and before each it makes sure that
a spare one is awake. The spare has to wait for the GIL, and so takes over just when the job waits for something.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable

log = logging.getLogger(__name__)
Job = Callable[[], object]


class Threads:
    """A job has to wait only while all `count` threads are inside other jobs."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._jobs: deque[Job] = deque()
        self._lock = threading.Lock()
        self._asleep: list[threading.Lock] = []  # The thread that worked last is woken first: its memory is warm.
        self._spares = 0  # Woken, but not yet running.
        self._stopped = False

    def start(self) -> None:
        """All at once, since starting one costs more than a whole step."""
        for number in range(self._count):
            threading.Thread(target=self._serve, name=f"ledgerflow-{number}", daemon=True).start()

    def stop(self) -> None:
        """Each thread ends once it finds no job."""
        with self._lock:
            self._stopped = True
            while self._asleep:
                self._asleep.pop().release()

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self.wake()

    def follow_with(self, job: Job) -> None:
        """Like `submit`, for a job that is about to end, so that its own thread can go on. Others must call `wake`."""
        self._jobs.append(job)

    def wake(self) -> None:
        with self._lock:
            # The more threads are held up in jobs, the likelier it is that the next jobs block too.
            busy = self._count - len(self._asleep) - self._spares
            while self._asleep and self._spares < min(len(self._jobs), max(1, busy - 1)):
                self._spares += 1
                self._asleep.pop().release()

    def _serve(self) -> None:
        jobs, alarm = self._jobs, threading.Lock()
        alarm.acquire()
        while True:
            try:
                job = jobs.popleft()
            except IndexError:
                if self._sleep(alarm):
                    continue
                return
            if jobs:
                self.wake()
            try:
                job()
            except BaseException:
                log.exception("A job failed on one of the worker's threads")

    def _sleep(self, alarm: threading.Lock) -> bool:
        """Until there may be a job. False if the thread is to end."""
        with self._lock:
            if self._jobs or self._stopped:
                return bool(self._jobs)
            self._asleep.append(alarm)
        alarm.acquire()
        with self._lock:
            self._spares -= 1
        return True
