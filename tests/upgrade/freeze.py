"""Writes `ledger.sql` and `ledger.json`: runs parked in every state by release 0.1.0, and what its client showed.

It uses that release's insides, so run it with the Python of a checkout of commit 94b274f:

    OLD_CHECKOUT/.venv/bin/python tests/upgrade/freeze.py
"""

import importlib
import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import psycopg

import ledgerflow
from ledgerflow.authoring.app import App
from ledgerflow.models import backlog, processes
from ledgerflow.models.migrate import migrate
from ledgerflow.orchestrator import attempts, deadlines
from ledgerflow.stack import Postgres, scratch_folder
from ledgerflow.stack.programs import postgres_bin
from ledgerflow.testing.kit import Kit

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1]))  # Only now, or this checkout's ledgerflow would have been imported.
app = importlib.import_module("tests.upgrade.app")
FINANCE = {"groups": ["finance"]}


class Stage:
    """Plays the orchestrator and one worker, for one run at a time."""

    def __init__(self, kit, url):
        self.kit, self.db, self.url, self.runs, self.keys = kit, kit.ledger.db, url, {}, {}
        kit.register(*app.workflows)
        kit.model(app.model)
        App(app.workflows, [app.yearly.definition]).publish(kit.ledger)
        self.routes = {f"{flow.graph.version}:default": "old-queue" for flow in app.workflows}
        os.environ["LEDGERFLOW_LEASE_SECONDS"] = "1"
        self.lease = processes.Lease(url, "worker", concurrency=4, routes=self.routes)
        with mock.patch("socket.gethostname", lambda: "old-host"), mock.patch.object(processes, "_machine", str):
            self.lease.renew()

    def start(self, key, workflow, input=None, *, until=None):
        self.runs[key] = self.kit.client.start(workflow, input or {}, key=key)
        return self.go(self.runs[key], until=until)

    def go(self, run, *, until=None):
        """Run what is ready. The node at the path `until` stays pending, and "*" stands for every node."""
        while until != "*" and (rows := self.send(run, but=until)):
            for row in rows:
                claim = self.claim(row)
                self.kit.report(claim, self.kit.execute(claim))
        return run

    def send(self, run, *, but=None):
        with psycopg.connect(self.url) as other, self.db.connection() as conn:
            # Dispatch passes over locked rows.
            other.execute("SELECT FROM ledgerflow.nodes WHERE run_id <> %s OR base = %s FOR UPDATE", (run.id, but))
            lines = backlog.lines(conn, [backlog.first_line(route) for route in self.routes], 1000)
            return backlog.take(conn, dict.fromkeys(lines, 1000), self.db.now(), self.db.now() + 5) if lines else []

    def claim(self, row):
        claim = partial(attempts.claim, path=row.path, ticket=row.ticket, claimant=attempts.Claimant(self.lease.id))
        return self.kit.host.transact(row.run_id, claim)

    def die_in(self, run):
        """The worker claims what is ready, and never reports."""
        claims = [self.claim(row) for row in self.send(run)]
        assert claims
        return claims

    def skip(self, seconds):
        self.db.skew += seconds
        deadlines.fire_timers(self.kit.ledger)


def park_timers(stage):
    """These come first, since skipping time reaches every run."""
    stage.start("escalated", "escalating")
    polled = stage.start("job polled", "building")
    stage.skip(2)
    stage.go(polled)


def park_steps(stage):
    start = stage.start
    start("not begun", "sale", until="*")
    start("pending", "sale", until="charge")
    stage.send(start("sent", "sale", until="charge"))
    stage.die_in(start("step on a dead worker", "sale", until="receipt"))
    stage.die_in(start("action on a dead worker", "sale", until="charge"))
    stage.die_in(start("idempotent action on a dead worker", "mail", until="*"))
    start("between retries", "mail")
    start("unknown, happened", "wiring")
    start("unknown, did not happen", "wiring")
    start("reconciles as done", "transferring")
    start("reconciles as not done", "transferring", {"n": 0})
    start("artifact", "filing")
    start("holds a run limit", "one_at_a_time")
    start("queues for a run limit", "one_at_a_time")
    stage.die_in(start("holds a step limit", "limited_step", until="*"))
    start("queues for a step limit", "limited_step")


def park_waits(stage):
    start = stage.start
    start("sleeping", "napping")
    start("awaits a signal", "signalled")
    start("signal times out", "impatient")
    start("early signal", "signalled", until="double").signal("go", 8, key="once")
    start("first", "racing")
    start("job not submitted", "building", until="build.submit")
    start("job submitted", "building")
    asked = start("job asked to cancel", "building", {"n": 0})
    asked.request_cancel("build")
    stage.go(asked)


def park_people(stage):
    start = stage.start
    start("no votes", "voting")
    start("one vote", "voting").approvals()[0].approve(by="ana", **FINANCE)
    edited = start("edited", "voting")
    edited.approvals()[0].approve(by="ana", value=2, **FINANCE)
    stage.go(edited)
    sent_back = start("sent back", "voting")
    sent_back.approvals()[0].reject(by="ana", comment="Too much.", **FINANCE)
    stage.go(sent_back)
    start("approval times out", "lapsing")
    start("condition pending", "lapsing", {"n": 1}, until="review")
    start("question", "asking")
    start("answer given", "asking").approvals()[0].answer(4711, by="ana")


def park_blocks(stage):
    start = stage.start
    start("each", "fanning", {"n": 5}, until="parcels[2]/ship")
    stage.send(start("each, sent", "fanning", until="parcels[0]/ship"))
    reviewed = start("each of approvals", "reviewing", {"n": 2})
    reviewed.approvals()[0].approve(by="ana")
    stage.go(reviewed)
    start("parallel", "branching")
    looping = start("loop", "looping")
    looping.signal("go", 2)
    stage.go(looping)
    start("route", "routing")
    start("guard", "guarding")
    start("sub-workflow", "nesting", until="inner/receipt")


def park_models(stage):
    start = stage.start
    start("agent awaits approval", "helping")
    start("agent has a grant", "helping").approvals()[0].approve(by="ana")
    midway = start("agent between turns", "helping", until="*")
    for _ in range(2):
        (claim,) = stage.die_in(midway)
        stage.kit.report(claim, stage.kit.execute(claim))
    start("team", "teaming")
    chatting = start("conversation", "chatting")
    chatting.signal("go", 1)
    stage.go(chatting)
    start("budget used", "spending")
    spent = start("budget exhausted", "spending")
    spent.signal("go", 1)
    stage.go(spent)
    stage.kit.execute(*stage.die_in(start("model call on a dead worker", "summing", until="*")))


def park_values(stage):
    start = stage.start
    start("values", "invoicing", {"Invoice": app.INVOICE})
    start("values, not begun", "invoicing", {"Invoice": app.INVOICE}, until="*")
    ended = start("values, ended", "invoicing", {"Invoice": app.INVOICE})
    ended.approvals()[0].approve(by="ana")
    stage.go(ended)
    start("value as a result", "copying", {"Invoice": app.INVOICE})
    start("validated output", "fees", until="review")
    start("validated subject", "fees")
    start("edit being verified", "fees").approvals()[0].approve(by="ana", value={"cents": 7})
    start("bad edit being verified", "fees").approvals()[0].approve(by="ana", value={"cents": -1})
    start("validated input", "fee_input", {"cents": 5})
    start("early signal to validate", "tipping").signal("tip", {"cents": 5})
    tipped = start("signal being verified", "tipping")
    tipped.signal("go", 1)
    stage.go(tipped).signal("tip", {"cents": 5})


def park_endings(stage):
    start = stage.start
    completed = start("completed", "sale")
    stage.runs["fork"] = completed.fork("receipt", key="fork")
    start("completed, to roll back", "sale")
    start("failed", "stocked")
    start("failed, to supply", "stocked")
    start("failed, to fork", "stocked")
    start("cancelled", "signalled").cancel()
    running = start("cancelling a step", "sale", until="receipt")
    stage.die_in(running)
    running.cancel()
    start("cancelling a guard", "guarding").cancel()
    start("cancelling a job", "building", {"n": 0}).cancel()
    start("rolling back", "undone", until="reserve.compensate")
    start("rolled back", "undone")


def dump(url):
    options = ["--schema=ledgerflow", "--no-owner", "--no-privileges", "--rows-per-insert=10000"]
    text = subprocess.check_output([postgres_bin() / "pg_dump", *options, url], text=True, env={"PGTZ": "UTC"})
    text = re.sub(r"(?m)^(--|\\|SET |SELECT pg_catalog).*\n|^\n", "", text)  # Not every server knows these settings.
    for folder in (HERE.parents[1], Path(ledgerflow.__file__).parents[1], sys.base_prefix):
        text = text.replace(str(folder), "/app")
    return text


def main():
    with scratch_folder() as folder, Postgres(folder) as postgres:
        migrate(postgres.url)
        with Kit(postgres.url) as kit:
            stage = Stage(kit, postgres.url)
            secret = kit.client.ops.add_webhook("audit", "http://webhook.invalid/", ["completed"])
            token = kit.client.tokens.create("ana", roles=["approve"], groups=["finance"])
            for park in (park_timers, park_steps, park_waits, park_people, park_blocks, park_models, park_values):
                park(stage)
            park_endings(stage)
            facts = {
                "frozen_at": stage.db.now(),
                "token": token,
                "webhook_secret": secret,
                "versions": kit.ledger.registry.versions(),
                "runs": {
                    key: {
                        "id": run.id,
                        "status": run.status(),
                        "nodes": {node["path"]: node["status"] for node in run.state()["nodes"]},
                        "approvals": [one.id for one in run.approvals()],
                    }
                    for key, run in stage.runs.items()
                },
            }
        (HERE / "ledger.sql").write_text(dump(postgres.url))
        (HERE / "ledger.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
