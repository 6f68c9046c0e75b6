"""Restate: a Rust server with its own fsynced log, which pushes invocations to a worker over HTTP/2.

One partition and one Granian worker are the fastest setting found: four partitions and Hypercorn were slower.
"""

import http.client
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import uuid
from pathlib import Path

import restate

from benchmarks import common, llm
from ledgerflow.stack import free_port
from ledgerflow.stack.folders import cache_home, make_folder

DEFAULTS = {"workers": 1, "partitions": 1}
OPTIONS = common.options(DEFAULTS)
SERVER_VERSION = "1.8.1"
HOST = "127.0.0.1"
IN_FLIGHT = "5000"  # Above any workload's runs, so that no default limit holds Restate back.
flows = restate.Workflow("flows")


async def chain(ctx, steps, sleep):
    state = {"n": 0}
    for i in range(steps):
        state = await ctx.run_typed(f"s{i}", common.async_step, state=state, sleep=sleep)
    return state


async def fanout(ctx, width):
    steps = [ctx.run_typed(f"s{i}", common.async_step, state={"n": 0}) for i in range(width)]
    return {"n": sum([(await step)["n"] for step in steps])}


async def parked(ctx):
    state = await ctx.run_typed("before", common.async_step, state={"n": 0})
    await ctx.promise("go").value()
    return await ctx.run_typed("after", common.async_step, state=state)


async def meeting(ctx, notes):
    minutes = await ctx.run_typed("minutes", llm.minutes(notes).async_send)
    tasks = await ctx.run_typed("tasks", llm.tasks(minutes).async_send)
    return await ctx.run_typed("export", in_place, function=llm.export, argument=tasks["tasks"])


async def agent(ctx, question):
    messages = llm.user(question)
    for i in range(llm.TURNS):
        if "tool_calls" not in (reply := await ctx.run_typed(f"turn{i}", llm.turn(messages).async_send)):
            return reply
        messages += [reply, await ctx.run_typed(f"tool{i}", in_place, function=llm.run_tool, argument=reply)]


async def in_place(function, argument):
    return function(argument)


FLOWS = {flow.__name__: flow for flow in (chain, fanout, parked, meeting, agent)}


@flows.main()
async def run(ctx: restate.WorkflowContext, request: dict) -> dict:
    return await FLOWS[request["flow"]](ctx, *request["args"])


@flows.handler()
async def go(ctx: restate.WorkflowSharedContext) -> None:
    await ctx.promise("go").resolve(1)


app = restate.app([flows])


def server_program():
    """The one on PATH, or else its makers' npm package, fetched once into ledgerflow's cache."""
    if found := shutil.which("restate-server"):
        return found
    program = make_folder(cache_home()) / f"restate-server-{SERVER_VERSION}"
    if not program.exists():
        if not shutil.which("npm"):
            raise RuntimeError("Restate's server comes from npm. Put npm or restate-server on PATH.")
        machine = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
        package = f"@restatedev/restate-server-{sys.platform}-{machine}@{SERVER_VERSION}"
        with tempfile.TemporaryDirectory(dir=program.parent) as folder:
            packed = subprocess.check_output(["npm", "pack", "--loglevel=error", package], cwd=folder, text=True)
            with tarfile.open(Path(folder, packed.strip())) as archive:
                unpacked = Path(folder, program.name)
                unpacked.write_bytes(archive.extractfile("package/bin/restate-server").read())
            unpacked.chmod(0o755)
            unpacked.replace(program)
        os.sync()  # Or the download would be flushed during the measurement.
    return program


def setup():
    server_program()


def launch(spawn, exits):
    ingress, admin, endpoint = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}", free_port()
    os.environ.update(
        RESTATE_DISABLE_TELEMETRY="true",
        RESTATE_DEFAULT_NUM_PARTITIONS=str(OPTIONS["partitions"]),
        RESTATE_INGRESS__BIND_ADDRESS=ingress,
        RESTATE_ADMIN__BIND_ADDRESS=admin,
        RESTATE_WORKER__INVOKER__CONCURRENT_INVOCATIONS_LIMIT=IN_FLIGHT,
        RESTATE_LOG_FILTER="warn",
    )
    server = [server_program(), "--no-logo", "--listen-mode", "tcp", "--base-dir", common.scratch() / "restate"]
    spawn("restate", [*server, "--bind-ip", HOST, "--advertised-host", HOST, "--bind-port", str(free_port())])
    granian = [sys.executable, "-m", "granian", "--interface", "asgi", "--http", "2", "--host", HOST]
    granian += ["--port", str(endpoint), "--workers", str(OPTIONS["workers"])]
    granian += ["--http2-max-concurrent-streams", IN_FLIGHT, "--backpressure", IN_FLIGHT]
    worker = spawn("worker", [*granian, f"{__name__}:app"])

    def serving():
        try:
            call(http.client.HTTPConnection(admin), "POST", "/deployments", {"uri": f"http://{HOST}:{endpoint}"})
            client = Client()
            return client.wait(client.submit("chain", (1, 0), 1))
        except (OSError, RuntimeError):
            return False

    common.until(serving)
    return [worker]


def call(connection, method, path, body=None):
    headers = {} if body is None else {"Content-Type": "application/json"}
    connection.request(method, path, None if body is None else json.dumps(body), headers)
    reply = connection.getresponse()
    text = reply.read()
    if reply.status >= 300:
        raise RuntimeError(f"{path}: {reply.status} {text[:200]!r}")
    return json.loads(text)


class Client:
    def __init__(self):
        self._ingress = http.client.HTTPConnection(os.environ["RESTATE_INGRESS__BIND_ADDRESS"])

    def submit(self, flow, args, count):
        keys = [uuid.uuid4().hex for _ in range(count)]
        for key in keys:
            call(self._ingress, "POST", f"/flows/{key}/run/send", {"flow": flow, "args": args})
        return keys

    def wait(self, keys):
        return [call(self._ingress, "GET", f"/restate/workflow/flows/{key}/attach") for key in keys]

    def signal(self, key):
        call(self._ingress, "POST", f"/flows/{key}/go/send")
