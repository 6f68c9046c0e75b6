"""Times finding, counting, grouping and retrying runs among a million, through Python, HTTP and the CLI.

The times of the CLI include starting Python, which is nearly all of `runs` in the first row.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import click
import httpx2 as httpx

from benchmarks.features import million
from benchmarks.features.fleet import check, show, timed, until
from benchmarks.sample import ROOT
from ledgerflow import Client
from ledgerflow.models.queries.filters import as_flags
from ledgerflow.models.stores import processes
from ledgerflow.stack import scratch_folder
from ledgerflow.stack.servers import free_port, listening

OUTAGE = {"workflow": "orders", "reason": "provider_down"}


def cases(client):
    old = client.runs(key="order-1230").runs[0]
    own_trace = client.runs(key="order-1231").runs[0]["trace_id"]
    ago = lambda days: datetime.now(UTC) - timedelta(days=days)  # noqa: E731
    return {
        "none": {},
        "workflow": {"workflow": "support"},
        "status": {"status": "failed"},
        "workflow, status": {"workflow": "refunds", "status": "failed"},
        "workflow, completed": {"workflow": "orders", "status": "completed"},
        "reason": {"reason": "provider_down"},
        "workflow, reason": OUTAGE,
        "node": {"node": "charge"},
        "key": {"key": old["key"]},
        "tenant": {"tenant": "tenant-7"},
        "tenant, status": {"tenant": "tenant-7", "status": "failed"},
        "rare label": {"labels": {"order": "A1230"}},
        "common label": {"labels": {"region": "us"}},
        "two labels": {"labels": {"region": "us", "order": "A1230"}},
        "label, reason": {"labels": {"region": "eu"}, "reason": "rejected"},
        "label, status": {"labels": {"region": "us"}, "status": "cancelling"},
        "given trace": {"trace_id": old["trace_id"]},
        "own trace": {"trace_id": own_trace},
        "batch": {"batch": million.BATCH},
        "batch, status": {"batch": million.BATCH, "status": "failed"},
        "old version": {"version": old["version"]},
        "period": {"since": ago(20), "until": ago(10)},
        "label, period": {"labels": {"region": "us"}, "until": ago(25)},
        "reason of another workflow": {"workflow": "support", "reason": "provider_down"},
        "search, short id": {"search": old["id"][-12:]},
        "search, common label": {"search": "us"},
        "search, label, status": {"search": "region=eu", "status": "waiting_human"},
        "search, nothing": {"search": "no such thing"},
    }


def as_query(filters):
    labels = ["=".join(pair) for pair in filters.get("labels", {}).items()]
    return {name: labels if name == "labels" else str(value) for name, value in filters.items()}


def milliseconds(work, times=5):
    work()
    return f"{1000 * statistics.median(timed(work)[0] for _ in range(times)):.0f}"


class Interfaces:
    def __init__(self, client, http, env):
        self.client, self.http, self.env = client, http, env

    def get(self, path, filters):
        return self.http.get(f"/api/runs{path}", params=as_query(filters)).raise_for_status()

    def command(self, words, filters):
        line = f"{sys.executable} -m ledgerflow {words} {as_flags(filters)}"
        subprocess.run(line, shell=True, env=self.env, check=True, capture_output=True)

    def reads(self, name, filters):
        runs = self.client.select(**filters)
        failed = {key: value for key, value in filters.items() if key != "status"}
        return [
            name,
            f"{runs.count():,}",
            *map(milliseconds, (runs.page, runs.count, runs.causes)),
            *(milliseconds(lambda p=path: self.get(p, filters), 3) for path in ("", "/count", "/causes")),
            milliseconds(lambda: self.command("runs", filters), 1),
            milliseconds(lambda: self.command("failures", failed), 1),
        ]

    def retry(self, through):
        if through == "python":
            self.client.select(**OUTAGE).retry()
        elif through == "http":
            self.http.post("/api/runs/retry", params=OUTAGE, timeout=None).raise_for_status()
        else:
            self.command("retry --yes", OUTAGE)


def retry(stack, interfaces, through, workers):
    """Fresh runs are started one after another, for as long as any retried run is live."""
    client, took, stop = Client(stack.database_url), [], threading.Event()
    for role in ("orchestrator", "beat", *["worker"] * workers):
        stack.spawn(role, cwd=ROOT)
    until(lambda: len(processes.alive(client.session.db)) == workers + 2)
    failed = client.select(**OUTAGE).count()

    def fresh_runs():
        while not stop.wait(0.5):
            took.append(timed(client.start("orders", {"text": "fresh"}).result)[0])

    client.start("orders", {"text": "warm"}).result()
    (fresh := threading.Thread(target=fresh_runs, daemon=True)).start()
    began = time.perf_counter()
    seconds, _ = timed(lambda: interfaces.retry(through))
    until(lambda: time.sleep(1) or len(client.runs(status="running", limit=2).runs) < 2, 1800)
    finished = time.perf_counter() - began
    stop.set()
    fresh.join()
    check(client.select(**OUTAGE).count() == 0, "every failed run was retried")
    times = (f"{value:.2f}" for value in (seconds, finished, statistics.median(took), max(took)))
    header = ["Through", "Runs", "Retried in, s", "All finished in, s", "Fresh run, p50 s", "Fresh run, at most s"]
    show(header, [[through, f"{failed:,}", *times]])


@click.command(help=__doc__)
@click.option("--runs", default=1_000_000, show_default=True)
@click.option("--folder", help="Keep the filled ledger here, for the next time. A retry uses its failed runs up.")
@click.option("--reads/--no-reads", default=True)
@click.option("--retry", "through", type=click.Choice(["python", "http", "cli", "no"]), default="cli")
@click.option("--workers", default=1, show_default=True)
def main(runs, folder, reads, through, workers):
    with contextlib.ExitStack() as exits:
        stack = exits.enter_context(million.filled(folder or exits.enter_context(scratch_folder()), runs))
        client, port = exits.enter_context(Client(stack.database_url)), free_port()
        stack.spawn("serve", "--port", str(port), cwd=ROOT)
        until(lambda: listening(port))
        headers = {"Authorization": f"Bearer {client.tokens.create(f'bench-{os.getpid()}', roles=['admin'])}"}
        http = exits.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60))
        interfaces = Interfaces(client, http, stack.env)
        if reads:
            header = ["Filters", "Runs", "Page ms", "Count", "Causes", "HTTP page", "HTTP count", "HTTP causes"]
            show([*header, "`runs`", "`failures`"], [interfaces.reads(*case) for case in cases(client).items()])
            show(["doctor ms", "metrics ms"], [[milliseconds(client.ops.doctor), milliseconds(client.ops.metrics)]])
        if through != "no":
            retry(stack, interfaces, through, workers)


if __name__ == "__main__":
    main()
