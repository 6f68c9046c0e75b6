"""ledgerflow alone, on throwaway servers, with the workflows of scale_flows.py."""

import contextlib
import time

from benchmarks.report import table
from benchmarks.sample import ROOT
from ledgerflow import Client
from ledgerflow.models.stores import processes
from ledgerflow.stack import Stack, scratch_folder


class Fleet:
    def __init__(self, stack, workers):
        self.stack, self.client = stack, Client(stack.database_url)
        self.workers = [stack.spawn("worker", cwd=ROOT) for _ in range(workers)]
        self.orchestrator, self.beat = stack.spawn("orchestrator", cwd=ROOT), stack.spawn("beat", cwd=ROOT)
        until(lambda: len(processes.alive(self.client.session.db)) == workers + 2)

    def one(self, sql, *params):
        return self.client.session.db.query(sql, params or None)[0][0]

    def records(self, name):
        path = self.stack.folder / name
        return path.read_text().splitlines() if path.exists() else []


@contextlib.contextmanager
def fleet(workers, app="benchmarks.features.scale_flows"):
    with (
        scratch_folder() as folder,
        Stack(folder, app, {"BENCH_RECORDS": str(folder)}) as stack,
    ):
        yield Fleet(stack, workers)


def until(condition, seconds=900):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still not true after {seconds} s")
        time.sleep(0.1)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def check(holds, what):
    if not holds:
        raise SystemExit(f"Wrong result: {what}")


def show(header, rows):
    print(table(header, [[str(cell) for cell in row] for row in rows]), end="\n\n", flush=True)
