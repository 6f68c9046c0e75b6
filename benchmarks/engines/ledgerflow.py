"""ledgerflow as it is deployed: workers, one orchestrator, one beat and Redis. The workflows are in flows.py."""

import base64
import json
import os
import secrets
import sys
import urllib.request

import psycopg

import ledgerflow
from benchmarks import common
from ledgerflow.models.schema.migrate import migrate
from ledgerflow.stack import Redis, free_port

DEFAULTS = {
    "workers": 2,
    "concurrency": None,  # Threads per worker; None is the product's default.
    "each_limit": 16,  # The product's default.
    "handoff": 1,
    "flower": 0,
    "ended": 0,  # Runs that the ledger holds beforehand.
    "waiting": 0,
}
OPTIONS = common.options(DEFAULTS)
COMMAND = [sys.executable, "-P", "-m", "ledgerflow"]


def setup():
    migrate(common.database_url())


def launch(spawn, exits):
    broker = exits.enter_context(Redis(common.scratch()))
    os.environ.update(
        LEDGERFLOW_APP="benchmarks.engines.flows",
        LEDGERFLOW_DATABASE_URL=common.database_url(),
        LEDGERFLOW_BROKER_URL=broker.url,
    )
    if not OPTIONS["handoff"]:
        os.environ["LEDGERFLOW_HANDOFF_SECONDS"] = "0"
    threads = ["--concurrency", str(OPTIONS["concurrency"])] if OPTIONS["concurrency"] else []
    workers = [spawn(f"worker{i}", [*COMMAND, "worker", *threads]) for i in range(OPTIONS["workers"])]
    for role in ("orchestrator", "beat"):
        spawn(role, [*COMMAND, role])
    with psycopg.connect(common.database_url(), autocommit=True) as db:
        started = (
            "SELECT count(*) = %s AND EXISTS (SELECT FROM ledgerflow.workflows)"
            " FROM ledgerflow.processes WHERE role = 'worker' AND status = 'alive'"
        )
        common.until(lambda: db.execute(started, [len(workers)]).fetchone()[0])
        if OPTIONS["ended"] or OPTIONS["waiting"]:
            fill_ledger(db)
    if OPTIONS["flower"]:
        attach_flower(spawn)
    return workers


def attach_flower(spawn):
    """Returns once Flower has seen a task succeed, so workers are known to be sending it their events."""
    port, login, client = free_port(), f"bench:{secrets.token_hex(8)}", Client()
    os.environ["LEDGERFLOW_FLOWER_AUTH"] = login
    spawn("flower", [*COMMAND, "flower", "--port", str(port)])
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/tasks?state=SUCCESS&limit=1", headers=headers)

    def watching():
        client.wait(client.submit("chain", (1, 0), 1))
        try:
            with urllib.request.urlopen(request) as response:
                return json.load(response)
        except OSError:
            return False

    common.until(watching)


def fill_ledger(db):
    """Copies the rows of one real ended run and one real waiting run: running a million would take too long."""
    client = Client()
    (ended,), (waiting,) = client.submit("chain", (1, 0), 1), client.submit("parked", (), 1)
    ended.result(timeout=60)
    common.until(lambda: db.execute("SELECT FROM ledgerflow.nodes WHERE status = 'waiting'").rowcount)
    copy_run(db, ended.id, range(OPTIONS["ended"]))
    copy_run(db, waiting.id, range(OPTIONS["ended"], OPTIONS["ended"] + OPTIONS["waiting"]))
    db.execute("VACUUM ANALYZE")
    db.execute("CHECKPOINT")


def copy_run(db, run_id, numbers):
    with db.transaction():
        for table, key in (("runs", "id"), ("nodes", "run_id"), ("events", "run_id")):
            columns = db.execute(f"SELECT * FROM ledgerflow.{table} LIMIT 0").description
            values = ("lpad(to_hex(n), 32, '0')::uuid" if c.name == key else f't."{c.name}"' for c in columns)
            db.execute(
                f"WITH t AS MATERIALIZED (SELECT * FROM ledgerflow.{table} WHERE {key} = %s)"
                f" INSERT INTO ledgerflow.{table} SELECT {', '.join(values)} FROM generate_series(%s::int, %s) n, t",
                [run_id, numbers.start, numbers.stop - 1],
            )


class Client:
    def __init__(self):
        self._client = ledgerflow.Client()

    def submit(self, flow, args, count):
        match flow, args:
            case "chain", (steps, sleep):
                flow, value = f"chain_{steps}_{sleep}", {"state": {"n": 0}}
            case "fanout", (width,):
                value = {"width": width}
            case "parked", ():
                value = {"state": {"n": 0}}
            case _, (text,):
                value = {"text": text}
        return [self._client.start(flow, value) for _ in range(count)]

    def wait(self, runs):
        return [run.result(timeout=3600) for run in runs]

    def signal(self, run):
        run.signal("go", "go")
