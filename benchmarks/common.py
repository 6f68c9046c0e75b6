"""What the harness and every engine share: options, the step body, small helpers.

An engine is a module `engines/NAME.py` with:

    DEFAULTS        its options, which best.json and `key=value` arguments override
    setup()         creates its tables
    worker(index)   runs one worker, and calls `ready()` when it can take work
    Client          submit(flow, args, count) -> handles; wait(handles) -> results; signal(handle)

An engine with commands of its own has `launch(spawn, exits)`, which returns its workers, instead of `worker`.
Each flow's result has a number under "n", which the harness checks:

    chain(steps, sleep)   sequential steps
    fanout(width)         parallel steps, each recorded, then a join
    parked()              a step, a wait for a signal, a step
    meeting(notes), agent(question)   see llm.py
"""

import asyncio
import json
import os
import secrets
import threading
import time
from pathlib import Path

GIVEN = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))
# Random, so that no engine or database can compress it away.
PADDING = {"padding": secrets.token_urlsafe(size)[:size]} if (size := GIVEN.get("output_bytes")) else {}
BURN_SECONDS = GIVEN.get("burn_ms", 0) / 1000
TRACE_STEPS = bool(os.environ.get("BENCH_TRACE"))


def options(defaults):
    return {**defaults, **GIVEN}


def database_url():
    return os.environ["BENCH_DATABASE_URL"]


def scratch():
    return Path(os.environ["BENCH_SCRATCH"])


def _mark(name):
    with open(scratch() / name, "a") as file:
        file.write(".")


def marks(name):
    path = scratch() / name
    return path.stat().st_size if path.exists() else 0


def ready():
    _mark("ready")


def until(condition):
    """The sample's own time limit ends a wait that never would."""
    while not condition():
        time.sleep(0.05)


def burn(seconds):
    """Computes in Python for this much of the thread's own processor time, however long that takes."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def step(state, sleep=0):
    if TRACE_STEPS:
        _mark("steps")
    if BURN_SECONDS:
        burn(BURN_SECONDS)
    if sleep:
        time.sleep(sleep)
    return {"n": state["n"] + 1, **PADDING}


async def async_step(state, sleep=0):
    result = step(state)
    if sleep:
        await asyncio.sleep(sleep)
    return result


class Loop:
    """An event loop on a thread, so that async engines fit the blocking Client interface."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine):
        return self.start(coroutine).result()
