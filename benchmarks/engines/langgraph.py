"""LangGraph with the Postgres checkpointer and durability="sync". It has no queue: runs are in-process."""

import asyncio
import functools
import operator
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks import common, llm
from benchmarks.engines import inprocess

DEFAULTS = {
    "workers": 2,
    "mode": "async",  # or "sync": runs on a thread pool
    "concurrency": 2000,  # Runs per worker.
    "pool": 10,
}
OPTIONS = common.options(DEFAULTS)
SYNC = OPTIONS["mode"] == "sync"


class State(TypedDict):
    n: int


class Sum(TypedDict):
    n: Annotated[int, operator.add]


class Meeting(State):
    notes: str
    minutes: dict
    tasks: list


class Conversation(State):
    messages: Annotated[list, operator.add]


def node(sleep=0):
    return functools.partial(common.step if SYNC else common.async_step, sleep=sleep)


def sequence(nodes, state=State):
    return StateGraph(state).add_sequence([(f"s{i}", n) for i, n in enumerate(nodes)]).add_edge(START, "s0")


def chain(steps, sleep):
    return sequence([node(sleep) for _ in range(steps)])


def fanout(width):
    graph = StateGraph(Sum).add_node("leaf", node())
    return graph.add_conditional_edges(START, lambda _: [Send("leaf", {"n": 0}) for _ in range(width)])


def parked():
    def wait(state):
        interrupt("approve?")

    return sequence([node(), in_place(wait), node()])


def in_place(function):
    """An async graph would send a plain function to a thread."""

    async def run(state):
        return function(state)

    return function if SYNC else run


def model_node(call, update):
    async def run(state):
        return update(await call(state).async_send())

    return (lambda state: update(call(state).send())) if SYNC else run


def meeting(_notes):
    minutes = model_node(lambda state: llm.minutes(state["notes"]), lambda reply: {"minutes": reply})
    tasks = model_node(lambda state: llm.tasks(state["minutes"]), lambda reply: reply)
    return sequence([minutes, tasks, in_place(lambda state: llm.export(state["tasks"]))], Meeting)


def agent(_question):
    def update(reply):
        return {"messages": [reply]} if "tool_calls" in reply else reply

    graph = StateGraph(Conversation)
    graph.add_node("model", model_node(lambda state: llm.turn(state["messages"]), update))
    graph.add_node("tool", in_place(lambda state: {"messages": [llm.run_tool(state["messages"][-1])]}))
    graph.add_conditional_edges("model", in_place(lambda state: END if "n" in state else "tool"))
    return graph.add_edge(START, "model").add_edge("tool", "model")


def first_state(flow, args):
    if flow == "agent":
        return {"messages": llm.user(*args)}
    return {"notes": args[0]} if flow == "meeting" else {"n": 0}


@dataclass
class Run:
    graph: Any
    thread_id: str
    future: Any = None


class LocalClient:
    def __init__(self):
        url, size = common.database_url(), OPTIONS["pool"]
        connection_args = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        if SYNC:
            self._threads = ThreadPoolExecutor(OPTIONS["concurrency"])
            saver = PostgresSaver(ConnectionPool(url, min_size=size, kwargs=connection_args, open=True))
        else:

            async def open_saver():
                pool = AsyncConnectionPool(url, min_size=size, kwargs=connection_args, open=False)
                await pool.open(wait=True)
                return AsyncPostgresSaver(pool)

            self._loop, self._window = common.Loop(), asyncio.Semaphore(OPTIONS["concurrency"])
            saver = self._loop.run(open_saver())
        flows = {"chain": chain, "fanout": fanout, "parked": parked, "meeting": meeting, "agent": agent}
        self._graph = functools.cache(lambda flow, args: flows[flow](*args).compile(checkpointer=saver))

    def _start(self, run, value):
        config = {"configurable": {"thread_id": run.thread_id}}

        async def invoke():
            async with self._window:
                return await run.graph.ainvoke(value, config, durability="sync")

        if SYNC:
            run.future = self._threads.submit(run.graph.invoke, value, config, durability="sync")
        else:
            run.future = self._loop.start(invoke())
        return run

    def submit(self, flow, args, count):
        graph = self._graph(flow, args)
        return [self._start(Run(graph, uuid.uuid4().hex), first_state(flow, args)) for _ in range(count)]

    def wait(self, runs):
        return [{"n": run.future.result()["n"]} for run in runs]

    def signal(self, run):
        self._start(run, Command(resume="go"))


def setup():
    with PostgresSaver.from_conn_string(common.database_url()) as saver:
        saver.setup()


def worker(index):
    inprocess.serve(index, LocalClient())


def Client():
    return inprocess.Client(OPTIONS["workers"])
