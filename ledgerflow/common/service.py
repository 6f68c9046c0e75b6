"""What the long-running processes have in common."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import redis
from kombu.exceptions import KombuError

from ledgerflow.common.errors import LedgerUnavailable

log = logging.getLogger(__name__)
T = TypeVar("T")
BROKER_ERRORS = (KombuError, redis.RedisError, OSError)  # What a call to Redis raises while it is away.


def with_retries(call: Callable[[], T]) -> T:
    """Call until the database is there. For work that must not be lost, and is safe to repeat."""
    pause, warned = 0.05, float("-inf")
    while True:
        try:
            return call()
        except LedgerUnavailable as error:
            if time.monotonic() - warned > 10:
                log.warning("Waiting for the ledger. %s", error)
                warned = time.monotonic()
            time.sleep(pause)
            pause = min(pause * 2, 1)


def every(
    seconds: float, name: str, duty: Callable[[], object], stop: threading.Event, *, first: float | None = None
) -> None:
    """Do `duty` on a thread of its own until `stop`, whatever goes wrong in one round."""

    def repeat() -> None:
        pause = seconds if first is None else first
        while not stop.wait(pause):
            pause = seconds
            try:
                duty()
            except (LedgerUnavailable, *BROKER_ERRORS) as error:
                log.warning("The %s will be tried again: %s", name, error)
            except Exception:
                log.exception("The %s failed", name)

    threading.Thread(target=repeat, name=f"ledgerflow-{name}", daemon=True).start()
