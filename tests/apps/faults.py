"""Workflows that stop at gates, hang, or kill their process, and keep a journal of what really ran."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import urllib.request

from celery import current_task
from pydantic import BaseModel

from ledgerflow import (
    Cancelled,
    Context,
    Done,
    NotDone,
    Retry,
    Unknown,
    Verdict,
    Workflow,
    action,
    approval,
    each,
    job,
    parallel,
    sleep,
    step,
    use,
)
from tests.support.journal import Journal

journal = Journal()
ONCE = Retry(attempts=1)
NEVER = 3600


class Case(BaseModel):
    tag: str  # Names the case's gate, and its books in the journal.
    count: int = 0


@step
def before(tag: str, ctx: Context) -> int:
    journal.add(f"{tag}-ran", ctx.run_id, ctx.path)
    return 1


@step
def gate(tag: str, ctx: Context) -> int:
    journal.add(f"{tag}-ran", ctx.run_id, ctx.path)
    journal.hold(tag, ctx.run_id, os.getpid(), current_task.request.group if current_task else None)
    journal.add(f"{tag}-passed", ctx.run_id)
    return 2


after = use(before, name="after")


def numbers(count: int) -> list[int]:
    return list(range(count))


@step
def square(tag: str, count: int, item: int) -> int:
    journal.add(f"{tag}-ran", item)
    if item >= count // 2:
        journal.hold(tag, item)
    return item * item


@step(limit=3)
def crowd(tag: str) -> None:
    journal.add(tag, 1)
    time.sleep(0.03)
    journal.add(tag, -1)


@step(queue="single")
def in_line(tag: str, count: int) -> None:
    journal.hold(tag, count)


def hang(tag: str) -> None:
    journal.add(tag, os.getpid())
    time.sleep(NEVER)


async def hang_async(tag: str) -> None:
    try:
        journal.add(tag, "began")
        await asyncio.sleep(NEVER)
    finally:
        journal.add(tag, "ended")


def hang_with_a_program(tag: str) -> None:
    program = subprocess.Popen([sys.executable, "-c", f"import time; time.sleep({NEVER})"])
    journal.add(tag, os.getpid(), program.pid)
    program.wait()


def heed_cancel(tag: str, ctx: Context) -> None:
    journal.add(tag, "began")
    ctx.stop.wait()
    journal.add(tag, "ended")
    raise Cancelled


def poll_that_heeds_cancel(tag: str, ctx: Context) -> int:
    journal.hold(tag)
    if ctx.cancelled:
        raise Cancelled
    return 7


@step
def poison(tag: str, ctx: Context) -> None:
    journal.hold(f"{tag}-{ctx.attempt}")
    os.kill(os.getpid(), signal.SIGKILL)


@step
def neighbour(tag: str, ctx: Context) -> int:
    journal.add(f"{tag}-{ctx.attempt}", ctx.run_id)
    if ctx.attempt <= 2:
        time.sleep(NEVER)  # It is still at work when the process dies.
    return ctx.attempt


class Order(BaseModel):
    service: str
    order: str
    stop_at: str
    tag: str


def _call(method, url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        urllib.request.Request(url, method=method)
    ) as reply:
        return reply.read().decode()


def charge(service: str, order: str, stop_at: str, tag: str) -> str:
    if stop_at == "before":
        journal.hold(tag, order)
    receipt = _call("POST", f"{service}/{order}" + "?slow" * (stop_at == "during"))
    if stop_at == "after":
        journal.hold(tag, order)
    if stop_at == "commit":
        journal.hold(f"{tag}-commit", order)
        journal.add(f"{tag}-returned", order)
    return receipt


def look_up(service: str, order: str) -> Verdict:
    return {"charged": Done("charged"), "pending": Unknown, "none": NotDone}[_call("GET", f"{service}/{order}")]


def _flow(name, *steps, **options):
    return Workflow(name, input=Case, steps=list(steps), **options)


_stoppable = _flow("stoppable", step(heed_cancel))
WORKFLOWS = [
    _flow("gated", before, gate, after),
    _flow("limited_node", use(gate, limit=1)),
    _flow("limited_run", gate, limit=1),
    _flow("reviewed", before, approval("review"), after),
    _flow("wide", each("squares", over=numbers, item="item", do=[square], limit=16)),
    _flow("forked", parallel(use(gate, name="left"), use(gate, name="right"), name="both"), after),
    _flow("napping", sleep("nap", 0.1)),
    _flow("poisoned", poison),
    _flow("neighbourly", neighbour),
    _flow("crowded", crowd),
    _flow("lined_up", in_line),
    _flow("hangs", step(timeout=1, retry=ONCE, queue="clogs")(hang)),
    _flow("unclogged", use(before, queue="clogs")),
    _flow("overruns", use(gate, timeout=1, retry=ONCE)),
    _flow("hangs_async", step(timeout=1, retry=ONCE)(hang_async)),
    _flow("hangs_alone", step(timeout=4, retry=ONCE, queue="killable")(hang_with_a_program)),
    _flow("runs_alone", use(before, queue="killable")),
    _flow("cancellable", parallel(step(hang_async), _stoppable, step(queue="killable")(heed_cancel))),
    _flow("polled", parallel(_stoppable, job("build", submit=lambda: 1, poll=poll_that_heeds_cancel, every=0.1))),
    Workflow("pay", input=Order, steps=[action(charge)]),
    Workflow("pay_and_check", input=Order, steps=[action(reconcile=look_up, retry=Retry(backoff=0.05))(charge)]),
]
