"""The workloads. Each checks every run's result, and returns its figures."""

import os
import random
import statistics
import time
import urllib.request

from benchmarks import common, llm, load

WORKLOADS = ("chain", "latency", "fanout", "io", "resume", "meeting", "agent")
MODEL_FLOWS = {"meeting": (llm.NOTES, llm.TASKS, 2), "agent": (llm.QUESTION, llm.PARCELS, llm.TURNS)}


class Workloads:
    def __init__(self, client):
        self.client = client

    def warm_up(self, workload):
        """Opens connections and runs lazy imports, in every worker."""
        self._timed("chain", (3, 0), 20, 3)
        if workload in MODEL_FLOWS:
            self._model_flow(workload, 100)

    def chain(self, runs=650):
        return {"steps": runs * 10, "steps_per_s": runs * 10 / self._timed("chain", (10, 0), runs, 10)}

    def latency(self, runs=30, idle_seconds=5):
        load.settle()
        idle = load.cpu_percent(idle_seconds)
        return {"idle_cpu_percent": idle, **spaced_out(range(runs), lambda _: self._timed("chain", (10, 0), 1, 10))}

    def fanout(self, width=7000):
        return {"steps": width, "seconds": self._timed("fanout", (width,), 1, width)}

    def io(self, runs=1800):
        seconds = self._timed("chain", (3, 1), runs, 3)
        return {"steps": runs * 3, "seconds": seconds, "seconds_above_floor": seconds - 3}

    def resume(self, runs=20):
        steps = common.marks("steps")
        handles = self.client.submit("parked", (), runs)
        common.until(lambda: common.marks("steps") >= steps + runs)
        load.settle()

        def wake(handle):
            start = time.perf_counter()
            self.client.signal(handle)
            self._check([handle], 1, 2)
            return time.perf_counter() - start

        return spaced_out(handles, wake)

    def meeting(self, runs=500):
        return self._model_flow("meeting", runs)

    def agent(self, runs=200):
        return self._model_flow("agent", runs)

    def _model_flow(self, flow, runs):
        text, expected, requests = MODEL_FLOWS[flow]
        before = model_requests()
        seconds = self._timed(flow, (text,), runs, expected)
        if (sent := model_requests() - before) != runs * requests:
            raise RuntimeError(f"{sent} model requests, not {runs * requests}")
        return {"runs_per_s": runs / seconds}

    def _timed(self, flow, args, count, expected):
        start = time.perf_counter()
        self._check(self.client.submit(flow, args, count), count, expected)
        return time.perf_counter() - start

    def _check(self, handles, count, expected):
        results = self.client.wait(handles)
        wrong = [result for result in results if not result or result.get("n") != expected]
        if wrong or len(results) != count:
            raise RuntimeError(f"{len(results)} results of {count}, and {len(wrong)} are wrong: {wrong[:3]!s:.300}")


def spaced_out(items, measure):
    samples = []
    for item in items:
        time.sleep(random.uniform(0.02, 0.1))  # Never in phase with a polling loop.
        samples.append(1000 * measure(item))
    return {"p50_ms": statistics.median(samples), "max_ms": max(samples)}


def model_requests():
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"]) as response:
        return int(response.read())
