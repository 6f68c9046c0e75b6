"""Times reports of spend among a million runs, model requests with and without a shared budget, and a resume.

The times of the CLI include starting Python.
"""

import contextlib
import os
import statistics
import subprocess
import sys

import click
import httpx2 as httpx

from benchmarks.features import million, spend_flows
from benchmarks.features.fleet import check, show, timed, until
from benchmarks.sample import ROOT
from ledgerflow import Client
from ledgerflow.models.stores import processes
from ledgerflow.stack import Stack, scratch_folder
from ledgerflow.stack.servers import free_port, listening
from ledgerflow.testing.endpoint import ScriptedEndpoint

GROUPINGS = ("day", "workflow", "tenant", "model", "day,workflow,tenant,model")


def reports(stack):
    port = free_port()
    stack.spawn("serve", "--port", str(port), cwd=ROOT)
    until(lambda: listening(port))
    with Client(stack.database_url) as client, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
        http.headers["Authorization"] = f"Bearer {client.tokens.create(f'bench-{os.getpid()}', roles=['view'])}"

        def row(by):
            command = [sys.executable, "-m", "ledgerflow", "spend", "--by", by, "--since", "30d"]
            ways = (
                lambda: client.spend(by=by, since="30d"),
                lambda: http.get("/api/spend", params={"by": by, "since": "30d"}).raise_for_status(),
                lambda: subprocess.run(command, env=stack.env, check=True, capture_output=True),
            )
            return [by, *(round(1000 * statistics.median(timed(way)[0] for _ in range(3))) for way in ways)]

        show(["Spend by", "Python ms", "HTTP ms", "CLI ms"], [row(by) for by in GROUPINGS])


def under_load(runs, workers):
    """Each workflow's runs are started while it is paused, and timed from the resume."""
    with (
        ScriptedEndpoint(lambda request: "ok") as endpoint,
        scratch_folder() as folder,
        Stack(folder, spend_flows.__name__, {"OPENAI_BASE_URL": endpoint.url}) as stack,
        Client(stack.database_url) as client,
    ):
        for role in ("orchestrator", "beat", *["worker"] * workers):
            stack.spawn(role, cwd=ROOT)
        until(lambda: len(processes.alive(client.session.db)) == workers + 2)

        def row(name):
            def wait_for(status):
                until(lambda: client.select(workflow=name, status=status).count() == runs)

            client.pause(workflow=name)
            client.start_many(name, [{"customer": number} for number in range(runs)])
            held = timed(lambda: wait_for("waiting"))[0]
            seconds = timed(lambda: (client.resume(workflow=name), wait_for("completed")))[0]
            return [name, f"{held:.1f}", round(runs / seconds)]

        show(["Budget", "Seconds to hold all", "Requests a second"], [row(flow.name) for flow in spend_flows.ALL])
        check(client.spend()["total"]["requests"] == len(endpoint.requests), "spend differs from the endpoint's count")


@click.command(help=__doc__)
@click.option("--stored", default=1_000_000, show_default=True, help="Runs in the ledger. 0 leaves the reports out.")
@click.option("--folder", help="Keep the filled ledger here, or use the one that is.")
@click.option("--runs", default=2000, show_default=True, help="Runs of each workflow under load.")
@click.option("--workers", default=2, show_default=True)
def main(stored, folder, runs, workers):
    if stored:
        with contextlib.ExitStack() as exits:
            reports(exits.enter_context(million.filled(folder or exits.enter_context(scratch_folder()), stored)))
    under_load(runs, workers)


if __name__ == "__main__":
    main()
