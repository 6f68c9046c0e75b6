"""Usage: python -m benchmarks.sample ENGINE WORKLOAD [key=value ...]

Takes one sample on fresh servers, and prints it as one JSON line. Options are the engine's DEFAULTS, the workload's
sizes, `output_bytes` and `burn_ms` (of each step), `delay_ms` (added to each database round trip), `limit` (seconds)
and `logs` (a folder for them).
"""

import contextlib
import importlib
import inspect
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psycopg

from benchmarks import load
from ledgerflow.stack import Child, Postgres, free_port, scratch_folder
from ledgerflow.stack.servers import port_is_free

ENGINES = ("ledgerflow", "restate", "absurd", "dbos", "langgraph")
ROOT = Path(__file__).parents[1]
POSTGRES = {"fsync": "on", "synchronous_commit": "on", "max_connections": "200", "shared_buffers": "256MB"}
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
    "OPENAI_API_KEY": "unused-by-the-local-endpoint",
    "PYTHONPATH": str(ROOT),
}


class GaveUp(BaseException):
    """Not an Exception, so that no client's retry loop swallows it."""


class Processes:
    """Starts a sample's processes, and ends the sample when one of them dies or time runs out."""

    def __init__(self, folder, exits, seconds):
        self._folder, self._exits, self._children = folder, exits, {}
        self._deadline = time.monotonic() + seconds
        signal.signal(signal.SIGALRM, self._check)
        signal.setitimer(signal.ITIMER_REAL, 2, 2)

    def spawn(self, name, argv):
        child = self._children[name] = Child(argv, log=self._folder / f"{name}.log", cwd=ROOT)
        self._exits.callback(child.kill)
        return child

    def serve(self, module, *args):
        """Starts one of this package's servers, and returns its port once it listens."""
        port = free_port()
        self.spawn(module, [sys.executable, "-m", f"benchmarks.{module}", *map(str, (port, *args))])
        while port_is_free(port):
            time.sleep(0.1)
        return port

    def cpu_seconds(self):
        return load.cpu_seconds_by_kind({child.pid: name for name, child in self._children.items()})

    def _check(self, *_):
        for name, child in self._children.items():
            if not child.alive():
                raise GaveUp(f"{name} exited:\n{child.log_tail()}")
        if time.monotonic() > self._deadline:
            raise GaveUp("out of time; `limit=SECONDS` allows more")


def measure(name, workload, given, folder):
    for variable in [variable for variable in os.environ if variable.startswith(("LEDGERFLOW_", "OPENAI_"))]:
        if variable != "LEDGERFLOW_CACHE_DIR":
            del os.environ[variable]  # Default settings, and never a real ledger or model.
    os.environ.update(ENVIRONMENT, BENCH_OPTIONS=json.dumps(given), BENCH_SCRATCH=str(folder))
    os.environ["BENCH_TRACE"] = "1" if workload == "resume" else ""
    # These read the options above as they load.
    from benchmarks import common
    from benchmarks.workloads import MODEL_FLOWS, WORKLOADS, Workloads

    if name not in ENGINES or workload not in WORKLOADS:
        raise GaveUp(f"the engines are {', '.join(ENGINES)}, and the workloads {', '.join(WORKLOADS)}")
    engine = importlib.import_module(f"benchmarks.engines.{name}")
    sizes = list(inspect.signature(getattr(Workloads, workload)).parameters)[1:]
    known = {*engine.DEFAULTS, *sizes, "output_bytes", "burn_ms", "delay_ms", "limit", "logs"}
    if unknown := set(given) - known:
        raise GaveUp(f"unknown options {sorted(unknown)}; choose from {sorted(known)}")

    with contextlib.ExitStack() as exits:
        postgres = exits.enter_context(Postgres(folder, settings=POSTGRES))
        processes = Processes(folder, exits, given.get("limit", 180))
        try:
            url = postgres.url
            if delay := given.get("delay_ms"):
                url = url.replace(f":{postgres.port}/", f":{processes.serve('proxy', postgres.port, delay)}/")
            os.environ["BENCH_DATABASE_URL"] = url
            if workload in MODEL_FLOWS:
                os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{processes.serve('endpoint')}/v1"
            database = describe_database(url)
            engine.setup()
            if hasattr(engine, "launch"):
                workers = engine.launch(processes.spawn, exits)
            else:
                code = f"import {engine.__name__} as engine; engine.worker(%d)"
                count = engine.OPTIONS["workers"]
                workers = [processes.spawn(f"worker{i}", [sys.executable, "-c", code % i]) for i in range(count)]
                common.until(lambda: common.marks("ready") == count)
            workloads = Workloads(engine.Client())
            workloads.warm_up(workload)
            cpu, wal = processes.cpu_seconds(), wal_bytes(postgres.url)
            start, foreign = time.perf_counter(), load.foreign_cpu_seconds()
            figures = getattr(workloads, workload)(**{key: given[key] for key in sizes if key in given})
            foreign = max(0, load.foreign_cpu_seconds() - foreign)
            figures["foreign_cpu_percent"] = 100 * foreign / (time.perf_counter() - start)
            cpu, wal = processes.cpu_seconds() - cpu, wal_bytes(postgres.url) - wal
            if steps := figures.get("steps"):
                figures |= {"cpu_ms_per_step": 1000 * cpu.total() / steps, "wal_bytes_per_step": wal / steps}
            figures["worker_mb"] = max(load.peak_mb(worker.pid) for worker in workers)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return {**rounded(figures), "cpu_seconds": rounded(cpu), **database}


def rounded(figures):
    return {key: round(value, 3) for key, value in figures.items()}


def wal_bytes(url):
    with psycopg.connect(url) as db:
        return int(db.execute("SELECT pg_current_wal_insert_lsn() - '0/0'").fetchone()[0])


def describe_database(url):
    with psycopg.connect(url, autocommit=True) as db:
        version, start = db.execute("SHOW server_version").fetchone()[0], time.perf_counter()
        for _ in range(100):
            db.execute("")
        return {"postgres": version.split()[0], "round_trip_ms": round(10 * (time.perf_counter() - start), 2)}


def parse_value(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def main():
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    name, workload, *pairs = sys.argv[1:]
    given = {key: parse_value(value) for key, _, value in (pair.partition("=") for pair in pairs)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that clean-up runs.
    sample = {"engine": name, "workload": workload, "options": given}
    with scratch_folder() as folder:
        try:
            sample |= measure(name, workload, given, folder)
        except (Exception, GaveUp, KeyboardInterrupt) as error:
            sample["error"] = f"{type(error).__name__}: {error}"
        if logs := given.get("logs"):
            os.makedirs(logs, exist_ok=True)
            for log in folder.glob("*.log"):
                shutil.copy(log, logs)
    print(json.dumps(sample), flush=True)
    os._exit("error" in sample)  # Clients' threads would keep retrying the stopped servers.


if __name__ == "__main__":
    main()
