"""Absurd on Postgres: the engine is stored procedures, and the SDK is a thin layer over them."""

import asyncio
import time
import uuid
from functools import partial

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd
from absurdctl import BUNDLED_SCHEMA_SQL

from benchmarks import common, llm

DEFAULTS = {
    "workers": 2,
    "mode": "async",  # or "sync", which has no fanout
    "concurrency": 50,  # Runs per worker; they share one connection.
    "poll": 0.01,  # Absurd's default is 0.25 s.
    "result_poll": 0.005,  # await_task_result starts at 50 ms and backs off, so we poll ourselves.
    "claim_timeout": 120,  # Absurd's default.
}
OPTIONS = common.options(DEFAULTS)


def chain(params, ctx):
    (steps, sleep), state = params["args"], {"n": 0}
    for i in range(steps):
        state = ctx.step(f"s{i}", partial(common.step, state, sleep))
    return state


async def async_chain(params, ctx):
    (steps, sleep), state = params["args"], {"n": 0}
    for i in range(steps):
        state = await ctx.step(f"s{i}", partial(common.async_step, state, sleep))
    return state


def parked(params, ctx):
    state = ctx.step("before", lambda: common.step({"n": 0}))
    ctx.await_event(params["event"])
    return ctx.step("after", lambda: common.step(state))


async def async_parked(params, ctx):
    state = await ctx.step("before", lambda: common.async_step({"n": 0}))
    await ctx.await_event(params["event"])
    return await ctx.step("after", lambda: common.async_step(state))


async def async_fanout(params, ctx):
    steps = (ctx.step(f"s{i}", lambda: common.async_step({"n": 0})) for i in range(*params["args"]))
    return {"n": sum(result["n"] for result in await asyncio.gather(*steps))}


def meeting(params, ctx):
    minutes = ctx.step("minutes", llm.minutes(*params["args"]).send)
    tasks = ctx.step("tasks", llm.tasks(minutes).send)
    return ctx.step("export", partial(llm.export, tasks["tasks"]))


async def async_meeting(params, ctx):
    minutes = await ctx.step("minutes", llm.minutes(*params["args"]).async_send)
    tasks = await ctx.step("tasks", llm.tasks(minutes).async_send)
    return await ctx.step("export", partial(in_place, llm.export, tasks["tasks"]))


def agent(params, ctx):
    messages = llm.user(*params["args"])
    for i in range(llm.TURNS):
        if "tool_calls" not in (reply := ctx.step(f"turn{i}", llm.turn(messages).send)):
            return reply
        messages += [reply, ctx.step(f"tool{i}", partial(llm.run_tool, reply))]


async def async_agent(params, ctx):
    messages = llm.user(*params["args"])
    for i in range(llm.TURNS):
        if "tool_calls" not in (reply := await ctx.step(f"turn{i}", llm.turn(messages).async_send)):
            return reply
        messages += [reply, await ctx.step(f"tool{i}", partial(in_place, llm.run_tool, reply))]


async def in_place(function, *args):
    return function(*args)


def setup():
    with psycopg.connect(common.database_url(), autocommit=True) as db:
        db.execute(BUNDLED_SCHEMA_SQL)
        Absurd(db).create_queue()


def worker(index):
    sync = OPTIONS["mode"] == "sync"
    app = (Absurd if sync else AsyncAbsurd)(common.database_url())
    flows = {"chain": chain, "parked": parked, "meeting": meeting, "agent": agent}
    if not sync:
        flows = {"chain": async_chain, "parked": async_parked, "fanout": async_fanout}
        flows |= {"meeting": async_meeting, "agent": async_agent}
    for name, flow in flows.items():
        app.register_task(name)(flow)
    common.ready()
    serving = app.start_worker(
        concurrency=OPTIONS["concurrency"], poll_interval=OPTIONS["poll"], claim_timeout=OPTIONS["claim_timeout"]
    )
    if not sync:
        asyncio.run(serving)


class Client:
    def __init__(self):
        self._app = Absurd(common.database_url())

    def submit(self, flow, args, count):
        events = [uuid.uuid4().hex for _ in range(count)]
        return [(self._app.spawn(flow, {"args": args, "event": e}, queue="default")["task_id"], e) for e in events]

    def wait(self, handles):
        poll = OPTIONS["result_poll"] if len(handles) == 1 else 0.05
        return [self._result(task_id, poll) for task_id, _ in handles]

    def signal(self, handle):
        self._app.emit_event(handle[1], "go")

    def _result(self, task_id, poll):
        while (task := self._app.fetch_task_result(task_id)).state not in ("completed", "failed", "cancelled"):
            time.sleep(poll)
        return task.result
