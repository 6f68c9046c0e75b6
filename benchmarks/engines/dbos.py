"""DBOS on Postgres. Runs are enqueued by a separate client."""

import asyncio
import threading

from dbos import DBOS, DBOSClient, run_dbos_database_migrations

from benchmarks import common, llm

DEFAULTS = {
    "workers": 2,
    "mode": "sync",  # or "async", for chain and parked
    "poll": 0.01,  # Queue polling interval; DBOS's default is 1 s.
    "result_poll": 0.005,  # DBOS's default is 1 s.
    "concurrency": None,  # Runs per worker.
}
OPTIONS = common.options(DEFAULTS)


@DBOS.step()
def step(state, sleep=0):
    return common.step(state, sleep)


@DBOS.step()
async def async_step(state, sleep=0):
    return await common.async_step(state, sleep)


@DBOS.workflow(name="chain_sync")
def chain(steps, sleep):
    state = {"n": 0}
    for _ in range(steps):
        state = step(state, sleep)
    return state


@DBOS.workflow(name="chain_async")
async def async_chain(steps, sleep):
    state = {"n": 0}
    for _ in range(steps):
        state = await async_step(state, sleep)
    return state


@DBOS.workflow(name="parked_sync")
def parked():
    state = step({"n": 0})
    DBOS.recv(timeout_seconds=3600)
    return step(state)


@DBOS.workflow(name="parked_async")
async def async_parked():
    state = await async_step({"n": 0})
    await DBOS.recv_async(timeout_seconds=3600)
    return await async_step(state)


@DBOS.workflow(name="fanout")
async def fanout(width):
    """Concurrent steps in one run, which is five times as fast as a child run each."""
    results = await asyncio.gather(*(async_step({"n": 0}) for _ in range(width)))
    return {"n": sum(result["n"] for result in results)}


@DBOS.step()
def ask(call):
    return call.send()


@DBOS.step()
def export(tasks):
    return llm.export(tasks)


@DBOS.step()
def run_tool(message):
    return llm.run_tool(message)


@DBOS.workflow(name="meeting")
def meeting(notes):
    minutes = ask(llm.minutes(notes))
    return export(ask(llm.tasks(minutes))["tasks"])


@DBOS.workflow(name="agent")
def agent(question):
    messages = llm.user(question)
    for _ in range(llm.TURNS):
        if "tool_calls" not in (reply := ask(llm.turn(messages))):
            return reply
        messages += [reply, run_tool(reply)]


def setup():
    run_dbos_database_migrations(common.database_url())


def worker(index):
    DBOS(
        config={
            "name": "bench",
            "system_database_url": common.database_url(),
            "application_version": "1",
            "executor_id": f"worker{index}",
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    DBOS.register_queue("bench", polling_interval_sec=OPTIONS["poll"], worker_concurrency=OPTIONS["concurrency"])
    threading.Timer(1.2, common.ready).start()  # A worker notices new queues once a second.
    threading.Event().wait()


class Client:
    def __init__(self):
        self._client = DBOSClient(system_database_url=common.database_url(), application_name="bench")

    def submit(self, flow, args, count):
        name = f"{flow}_{OPTIONS['mode']}" if flow in ("chain", "parked") else flow
        return [self._client.enqueue({"queue_name": "bench", "workflow_name": name}, *args) for _ in range(count)]

    def wait(self, handles):
        poll = OPTIONS["result_poll"] if len(handles) == 1 else 0.05
        return [handle.get_result(polling_interval_sec=poll) for handle in handles]

    def signal(self, handle):
        self._client.send(handle.workflow_id, "go")
