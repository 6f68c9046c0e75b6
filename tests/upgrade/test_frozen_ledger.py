"""What release 0.1.0 stored still opens, and its runs go on to the right end on today's processes."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from standardwebhooks import Webhook

from ledgerflow import Budget, RunFailed
from ledgerflow.stack import Stack, scratch_folder
from ledgerflow.testing.endpoint import ScriptedEndpoint
from tests.support.cluster import Cluster, node, until
from tests.upgrade import app, frozen
from tests.upgrade.frozen import FACTS

SECRETS = (app.INVOICE["card"], app.INVOICE["pin"])


class Ended(NamedTuple):
    status: str
    reason: str


def approve(by="bo", **how):
    return lambda run: until(run.approvals)[0].approve(by=by, groups=["finance"], **how)


def signal(payload):
    return lambda run: run.signal("go", payload)


def once(path, status, do):
    return lambda run: until(lambda: node(run, path).get("status") == status) and do(run)


def once_failed(do):
    return lambda run: until(lambda: run.status() == "failed") and do(run)


def retry(run):
    run.retry()


CANCELLED, SOLD, HELPED = Ended("cancelled", "cancelled"), "charged 7", "Done after 2 calls"
# For each run: its result, the writes to the outside that it still makes, and what people must do for it.
EXPECTED = {
    "not begun": (SOLD, ["charge"]),
    "pending": (SOLD, ["charge"]),
    "sent": (SOLD, ["charge"]),
    "step on a dead worker": (SOLD, []),
    "action on a dead worker": (
        "charged 9",
        [],
        once("charge", "unknown", lambda run: run.resolve("charge", output=9)),
    ),
    "idempotent action on a dead worker": ("notified at attempt 2", ["notify"]),
    "between retries": ("notified at attempt 2", ["notify"]),
    "unknown, happened": ("by hand", [], lambda run: run.resolve("wire", output="by hand")),
    "unknown, did not happen": ("wired", ["wire"], lambda run: run.resolve("wire", happened=False)),
    "reconciles as done": ("found", []),
    "reconciles as not done": ("transferred", ["transfer"]),
    "artifact": ("Quarterly figures", [], signal(1)),
    "holds a run limit": (1, [], signal(1)),
    "queues for a run limit": (2, [], signal(2)),
    "holds a step limit": (6, []),
    "queues for a step limit": (6, []),
    "sleeping": (6, []),
    "awaits a signal": (5, [], signal(5)),
    "signal times out": (Ended("failed", "signal_timeout"), []),
    "early signal": (8, []),
    "first": (5, [], signal(5)),
    "job not submitted": ("job-1 built", ["build.submit"]),
    "job submitted": ("job-1 built", []),
    "job polled": ("job-1 built", []),
    "job asked to cancel": (Ended("failed", "job_cancelled"), []),
    "no votes": ("paid 3 for bo+cy", ["pay"], approve(), approve("cy")),
    "one vote": ("paid 3 for ana+bo", ["pay"], approve()),
    "edited": ("paid 2 for ana+bo", ["pay"], approve()),
    "sent back": ("paid 2 for bo+cy", ["pay"], approve(), approve("cy")),
    "escalated": ("paid 3 for lee", ["pay"], approve("lee")),
    "approval times out": ("timed_out", []),
    "condition pending": ("paid 1 for ", ["pay"]),
    "question": (12, [], lambda run: run.approvals()[0].answer(12)),
    "answer given": (4711, []),
    "each": ([0, "lost", 20, 30, 40], ["parcels[2]/ship"]),
    "each, sent": ([0, "lost", 20], ["parcels[0]/ship"]),
    "each of approvals": (["paid 0 for ana", "paid 1 for bo"], ["items[1]/pay"], approve()),
    "parallel": ({"charge": 7, "go": 5, "stock": 3}, [], signal(5), once_failed(retry)),
    "loop": (7, [], signal(5)),
    "route": (5, [], signal(5)),
    "guard": ("no_stock 5", ["tidy"], signal(5)),
    "sub-workflow": (5, [], signal(5)),
    "agent awaits approval": (HELPED, ["clerk.credit-2"], approve()),
    "agent has a grant": (HELPED, ["clerk.credit-2"]),
    "agent between turns": (HELPED, ["clerk.credit-2"], approve()),
    "team": ("Done after 3 calls", ["support.clerk-2.credit-2"], approve()),
    "conversation": ("2 asked", [], signal(0)),
    "budget used": (Ended("failed", "model_budget_exhausted"), [], signal(1)),
    "budget exhausted": ("1 asked", [], lambda run: run.retry(add_budget=Budget(requests=1))),
    "model call on a dead worker": ("1 asked", []),
    "values": ([True] * 3, [], approve()),
    "values, not begun": ([True] * 3, [], approve()),
    "values, ended": ([True] * 3, []),
    "validated output": (500, [], approve()),
    "validated subject": (50_000, [], approve()),  # 0.1.0 validated it twice. What the reviewer saw is what is paid.
    "edit being verified": (700, []),
    "bad edit being verified": (50_000, [], approve()),
    "validated input": (500, [], signal(1)),
    "early signal to validate": (500, [], signal(1)),
    "signal being verified": (500, []),
    "completed": (SOLD, []),
    "fork": (SOLD, []),
    "completed, to roll back": (Ended("cancelled", "rolled_back"), ["charge.compensate"], lambda run: run.rollback()),
    "failed": (3, [], retry),
    "failed, to supply": (9, [], lambda run: run.supply("stock", 9)),
    "failed, to fork": (Ended("failed", "no_stock"), []),
    "cancelled": (CANCELLED, []),
    "cancelling a step": (CANCELLED, []),
    "cancelling a guard": (CANCELLED, ["tidy"]),
    "cancelling a job": (CANCELLED, ["build"]),
    "rolling back": (Ended("failed", "no_stock"), ["reserve.compensate"]),
    "rolled back": (Ended("failed", "no_stock"), []),
}


@contextlib.contextmanager
def webhook_receiver():
    """Gives its address, and the messages that it got, each checked against the secret that 0.1.0 gave out."""
    messages = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            messages.append(Webhook(FACTS["webhook_secret"]).verify(body, dict(self.headers)))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", messages
        server.shutdown()


class Upgraded(Cluster):
    """The migrated ledger, as it is before any process starts."""

    def __init__(self, stack, messages):
        super().__init__(stack)
        self.messages = messages
        self.runs = {key: self.client.run(facts["id"]) for key, facts in FACTS["runs"].items()}
        self.records = {key: run.record() for key, run in self.runs.items()}
        self.states = {key: run.state() for key, run in self.runs.items()}
        self.approvals = {key: [one.id for one in run.approvals()] for key, run in self.runs.items()}
        self.nodes = [run.node(one["path"]) for key, run in self.runs.items() for one in self.states[key]["nodes"]]

    def effects(self, run):
        lines = [line.split() for line in (self.folder / "effects").read_text().splitlines()]
        return [(path, key) for run_id, path, key in lines if run_id == run.id]


@pytest.fixture(scope="module")
def upgraded():
    with scratch_folder() as folder, ScriptedEndpoint(app.model) as model, webhook_receiver() as (url, messages):
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "scripted", "LEDGERFLOW_MODEL": "scripted"}
        stack = Stack(folder, app.__name__, {**env, "TEST_FOLDER": str(folder), "LEDGERFLOW_LEASE_SECONDS": "5"})
        with stack.postgres:
            frozen.restore(stack.database_url, url)
        (folder / "effects").touch()
        with stack:  # This migrates.
            cluster = Upgraded(stack, messages)
            with cluster.client:
                cluster.start("worker", "orchestrator")
                # A beat might time the dead worker's attempts out first, and this retry would then wait a minute.
                cluster.runs["idempotent action on a dead worker"].wait(60)
                cluster.start("beat")
                yield cluster
            print(cluster.logs()[-20_000:])
            for child in stack.children:
                child.kill()


def test_every_run_reads_as_the_release_showed_it(upgraded):
    assert {*EXPECTED, "value as a result"} == FACTS["runs"].keys()
    for key, then in FACTS["runs"].items():
        state = upgraded.states[key]
        assert (key, state["status"]) == (key, then["status"])
        assert {node["path"]: node["status"] for node in state["nodes"]} == then["nodes"]
        assert upgraded.approvals[key] == then["approvals"]
    shown = json.dumps([upgraded.records, upgraded.nodes], default=str)
    assert "Zürich" in shown.encode().decode("unicode_escape")
    assert not [secret for secret in SECRETS if secret in shown]


@pytest.mark.parametrize("key", EXPECTED)
def test_a_parked_run_ends_as_it_should(upgraded, key):
    result, effects, *help = EXPECTED[key]
    run = upgraded.runs[key]
    for do in help:
        do(run)
    until(lambda: run.status() in ("completed", "failed", "cancelled"))
    if isinstance(result, Ended):
        assert Ended(run.status(), run.state()["reason"]) == result
        with pytest.raises(RunFailed):
            run.result()
    else:
        assert run.result() == result
    assert [path for path, _ in upgraded.effects(run)] == effects
    assert not [secret for secret in SECRETS if secret in json.dumps(run.record(), default=str)]


def test_an_action_that_is_tried_again_keeps_its_idempotency_key(upgraded):
    run = upgraded.runs["between retries"]
    run.result(timeout=30)
    ((_, key),) = upgraded.effects(run)
    assert f"down for {key}" in json.dumps(upgraded.records["between retries"], default=str)


def test_a_fork_reuses_the_old_results(upgraded):
    fork = upgraded.runs["failed, to fork"].fork("stock")
    assert fork.result(timeout=30) == 3
    assert upgraded.effects(fork) == []


def test_an_old_result_comes_back_as_its_type(upgraded):
    copy = upgraded.runs["value as a result"].result(type=app.Invoice)
    assert copy == app.Invoice(**app.INVOICE)


def test_old_runs_are_found_by_the_new_filters(upgraded):
    run = upgraded.runs["rolled back"]
    state = run.state(limit=0)
    found = upgraded.client.select(node=state["error"]["node"], trace_id=state["trace_id"], search=run.id[-12:])
    assert list(found) == [run]


def test_keys_still_name_their_runs(upgraded):
    client = upgraded.client
    assert client.start("sale", {}, key="completed") == upgraded.runs["completed"]
    assert client.start("invoicing", {"Invoice": app.INVOICE}, key="values, ended") == upgraded.runs["values, ended"]
    assert client.start("fee_input", {"cents": 5}, key="validated input") == upgraded.runs["validated input"]


def test_only_workflows_with_special_values_get_a_new_version(upgraded):
    now = {flow.name: flow.graph.version for flow in app.workflows}
    changed = {name for name, version in FACTS["versions"].items() if now[name] != version}
    assert changed == {"copying", "fees", "helping", "invoicing", "teaming"}  # Their stored schemas say more today.
    until(lambda: upgraded.runs["values, not begun"].state()["version"] == now["invoicing"])


def test_tokens_webhooks_schedules_and_artifacts_still_work(upgraded):
    client = upgraded.client
    assert client.tokens.identify(FACTS["token"]).name == "ana"
    assert client.tokens.identify(FACTS["token"]).roles == ["view", "approve"]
    until(lambda: upgraded.runs["completed"].id in json.dumps(upgraded.messages))
    (scheduled,) = until(lambda: client.runs(workflow="scheduled").runs)
    assert client.run(scheduled["id"]).result(timeout=30) == 42
    (artifact,) = upgraded.runs["artifact"].artifacts()
    assert client.artifact(artifact["digest"]) == b"Quarterly figures"
