"""Times statistics over a million runs, and the export of 100,000 results, through Python, HTTP and the CLI.

The times of the CLI include starting Python. Memory is the peak of the process that writes the file.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import httpx2 as httpx
import psutil

from benchmarks.features import million
from benchmarks.features.fleet import show, timed, until
from ledgerflow import Client
from ledgerflow.models.queries.filters import parse_time
from ledgerflow.stack import scratch_folder
from ledgerflow.stack.servers import free_port, listening

PERIODS = [("orders", {}), ("orders", {"since": "7d"}), ("orders", {"tenant": "tenant-7"}), ("refunds", {})]
EXPORTS = {
    "50,000 of a batch": {"batch": million.BATCH},
    "about 110,000 completed": {"workflow": "orders", "status": "completed", "since": "9d"},
}
SAVE = """import sys, ledgerflow
from ledgerflow.models.queries.filters import parse_time
filters = {name: parse_time(text) if name == "since" else text for name, text in zip(sys.argv[2::2], sys.argv[3::2])}
ledgerflow.Client().select(**filters).save_results(sys.argv[1])"""


def flags(filters):
    return [word for name, value in filters.items() for word in (f"--{name}", value)]


def python(*args):
    """Its seconds and its peak megabytes."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *args], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{args} failed.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def time_statistics(client, http, workflow, filters):
    given = {name: parse_time(text) if name == "since" else text for name, text in filters.items()}
    first, stats = timed(lambda: client.stats(workflow, **given))
    seconds = (
        first,
        timed(lambda: client.stats(workflow, **given))[0],
        timed(lambda: http.get(f"/api/workflows/{workflow}/stats", params=filters).raise_for_status())[0],
        python("-m", "ledgerflow", "stats", workflow, *flags(filters))[0],
    )
    return [" ".join([workflow, *flags(filters)]), f"{stats['runs']:,}", *(f"{1000 * one:.0f}" for one in seconds)]


def time_export(http, server, filters, out):
    def download():
        with http.stream("GET", "/api/results", params={**filters, "format": out.suffix[1:]}) as reply:
            return sum(map(len, reply.raise_for_status().iter_bytes()))

    in_python = python("-c", SAVE, out, *(word for pair in filters.items() for word in pair))
    command = python("-m", "ledgerflow", "results", "--out", out, *flags(filters))
    seconds = timed(download)[0]
    peak = int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return [f"{took:.1f} s, {megabytes:.0f} MB" for took, megabytes in (in_python, (seconds, peak), command)]


@click.command(help=__doc__)
@click.option("--url", help="A ledger that benchmarks.features.million has filled.  [default: fill a new one]")
@click.option("--format", "formats", multiple=True, default=["csv", "xlsx", "jsonl"], show_default=True)
def main(url, formats):
    with contextlib.ExitStack() as exits:
        url = url or exits.enter_context(million.filled(exits.enter_context(scratch_folder()))).database_url
        os.environ["LEDGERFLOW_DATABASE_URL"], port = url, free_port()
        client, folder = exits.enter_context(Client()), Path(exits.enter_context(tempfile.TemporaryDirectory()))
        serve = [sys.executable, "-m", "ledgerflow", "serve", "--port", str(port)]
        server = exits.enter_context(psutil.Popen(serve, stderr=subprocess.DEVNULL))
        exits.callback(server.terminate)
        until(lambda: listening(port))
        headers = {"Authorization": f"Bearer {client.tokens.create(f'benchmark-{port}', roles=['view'])}"}
        http = exits.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=None))
        rows = [time_statistics(client, http, *period) for period in PERIODS]
        show(["statistics (ms)", "runs", "first time", "Python", "HTTP", "CLI"], rows)
        rows = [
            [name, format_, *time_export(http, server, filters, folder / f"results.{format_}")]
            for name, filters in EXPORTS.items()
            for format_ in formats
        ]
        show(["results", "format", "Python", "HTTP", "CLI"], rows)


if __name__ == "__main__":
    main()
