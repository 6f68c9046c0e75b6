"""Deploys, schedules, webhooks, hooks, spans and retention, in one process on a real ledger."""

import json
import logging
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, SecretStr
from standardwebhooks import Webhook

from ledgerflow import (
    Artifact,
    Context,
    Fail,
    Hooks,
    InvalidState,
    NotFound,
    Schedule,
    Secret,
    Workflow,
    approval,
    back_to,
    each,
    guard,
    loop,
    parallel,
    route,
    step,
    use,
    wait_for,
)
from ledgerflow.authoring.app import App
from ledgerflow.common import logs
from ledgerflow.models.schema import migrate, tables
from ledgerflow.models.stores.cron import Cron
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.beat import schedules
from ledgerflow.orchestrator.beat.webhooks import WebhookSender
from ledgerflow.orchestrator.deploys.deploys import Mover
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.telemetry import observe
from tests.support.cluster import until


@step
def draft() -> str:
    return "draft"


@step
def send(draft: str) -> str:
    return f"sent {draft}"


@step
def number() -> int:
    return 1


@step
def double(draft: int) -> int:
    return draft * 2


review = approval("review", of="draft")


def flow(*steps):
    return Workflow("flow", steps=list(steps))


def deploy(kit, workflow):
    """As if only this code had a worker."""
    kit.host.workflows.clear()
    kit.register(workflow)
    lease = Lease(kit.ledger.db.url, "worker", routes={f"{workflow.graph.version}:default": "queue"})
    lease.renew()
    Mover(kit.ledger).sweep()
    lease.release()
    lease.db.close()
    kit.drain()


def test_the_migration_builds_exactly_the_tables(ledgerflow_database_url):
    with migrate.engine(ledgerflow_database_url).connect() as connection:
        options = {"include_schemas": True, "version_table_schema": tables.SCHEMA}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([draft, review, send, number], None),
        ([use(draft, timeout=5), review, number, send], None),
        ([draft, approval("legal"), review, send], "'legal' now comes before 'review'"),
        ([draft, send], "'review' was removed"),
        ([use(number, name="draft"), review, double], "does not fit"),
    ],
)
def test_a_waiting_run_moves_only_to_code_that_can_continue_it(kit, steps, problem):
    run, new = kit.run(flow(draft, review, send)), flow(*steps)
    stranded = kit.client.ops.stranded_by([new.graph])
    deploy(kit, new)
    assert (run.state()["version"] == new.graph.version) == (not stranded) == (problem is None)
    if problem:
        assert problem in stranded[0]["problem"]
    else:
        run.approvals()[0].approve(by="ana")
        kit.drain()
        assert [node["status"] for node in run.state()["nodes"]] == ["succeeded"] * 4


def test_a_run_deep_inside_blocks_moves_and_a_grown_branch_keeps_it(kit):
    @step
    def items() -> list[int]:
        return [1, 2]

    def nested(description, *grown):
        inner = [use(draft, name="text"), approval("ok", on_reject=back_to("text"))]
        steps = [
            parallel(items, [number, *grown]),
            loop("twice", do=[use(draft, name="again")], until=lambda again: True),
            route("way", on=lambda number: "a", cases={"a": [draft]}, default=[]),
            guard("safe", do=[each("all", over="items", do=inner)], always=[use(number, name="tidy")]),
        ]
        return Workflow("flow", steps=steps, description=description)

    run, new = kit.run(nested("old")), nested("new")
    run.approvals()[0].reject(by="ana")
    kit.drain()
    assert "already ended" in kit.client.ops.stranded_by([nested("old", approval("late")).graph])[0]["problem"]
    deploy(kit, new)
    for pending in run.approvals():
        pending.approve(by="ana")
    kit.drain()
    assert (run.state()["status"], run.state()["version"]) == ("completed", new.graph.version)


def test_a_failed_run_moves_when_it_is_retried(kit):
    kit.replace("send", Fail("down"))
    run, new = kit.run(flow(draft, send)), flow(draft, send, number)
    deploy(kit, new)
    kit.replace("send", "sent")
    run.retry()
    deploy(kit, new)
    assert run.result() == 1


def test_a_new_approval_before_an_unstarted_node_is_asked(kit):
    run = kit.run(flow(draft, review, send))
    kit.client.run(run.id).approvals()[0].approve(by="ana")
    deploy(kit, flow(draft, review, approval("legal", of="draft"), send))
    (legal,) = run.approvals()
    assert legal.node == "legal"
    legal.approve(by="bo")
    assert (run.result(), run.state()["node_count"]) == ("sent draft", 4)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-28T00:00+01:00", ["2027-03-28T03:30+02:00", "2027-03-29T02:30+02:00"]),
        ("30 2 * * *", "2027-10-31T00:00+02:00", ["2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"]),
        ("30 * * * *", "2027-10-31T02:00+02:00", ["2027-10-31T02:30+02:00", "2027-10-31T02:30+01:00"]),
    ],
)
def test_cron_across_clock_changes(cron, start, expected):
    time = datetime.fromisoformat(start).timestamp()
    for tick in expected:
        assert (time := Cron(cron, "Europe/Berlin").after(time)) == datetime.fromisoformat(tick).timestamp()


@pytest.mark.parametrize(("missed", "runs"), [("latest", 1), ("all", 5), ("skip", 0)])
def test_missed_ticks_and_old_workers(kit, missed, runs):
    workflow, db = flow(draft), kit.ledger.db
    db.skew = 1800 - db.now() % 3600
    hourly = Schedule("hourly", workflow, cron="0 * * * *", missed=missed).definition
    App([workflow], [hourly]).publish(kit.ledger)
    Lease(db.url, "worker", schedules=[hourly.digest]).renew()
    db.skew += 5 * 3600
    schedules.fire_due(kit.ledger)
    schedules.fire_due(kit.ledger)
    assert len(kit.client.runs().runs) == runs
    App([workflow], []).publish(kit.ledger)
    App([workflow], [hourly]).publish(kit.ledger)
    assert kit.client.ops.schedules() == []


def test_a_webhook_is_signed_and_retried_and_follows_no_redirect(kit):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(307 if len(received) == 1 else 204)
            self.send_header("location", "/elsewhere")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ops, sender = kit.client.ops, WebhookSender(kit.ledger.db)
        secret = ops.add_webhook("crm", f"http://127.0.0.1:{server.server_port}/hook")
        run = kit.run(flow(draft))
        assert ops.prune(0) == 0
        until(lambda: sender.sweep() or ops.webhooks()[0]["pending"] == 0)
        server.shutdown()
    assert [path for path, _, _ in received] == ["/hook", "/hook"]
    message = Webhook(secret).verify(*received[1][1:])
    assert (message["type"], message["data"]["run_id"]) == ("completed", run.id)
    assert b"draft" not in received[1][1]


def test_retention_spares_live_runs_sources_and_shared_artifacts(kit):
    @step
    def store(ctx: Context) -> str:
        return ctx.artifacts.put("file", "content").digest

    ops, source = kit.client.ops, kit.run(flow(store, draft, send))
    fork, ended, live = source.fork("send"), kit.run(flow(store)), kit.run(flow(draft, review))
    digest = ended.result()
    for kept in (live, source):
        with pytest.raises(InvalidState):
            ops.erase(kept.id, by="ana")
    assert (ops.prune(1), ops.prune(0)) == (0, 2)
    assert {run["id"] for run in kit.client.runs().runs} == {source.id, live.id} and fork.id != source.id
    assert kit.client.artifact(digest) == b"content"
    ops.erase(source.id, by="ana")
    with pytest.raises(NotFound):
        kit.client.artifact(digest)


class Attached(BaseModel):
    file: Artifact | None = None


@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize("way", ["input", "signal", "failed"])
def test_retention_keeps_an_artifact_that_another_run_was_given(kit, monkeypatch, way, erase):
    @step
    def store(ctx: Context) -> list[Artifact]:
        return [ctx.artifacts.put(name, name) for name in ("passed", "private")]

    @step
    def read(file: Artifact | None, more: Artifact | None, ctx: Context) -> str:
        if way == "failed" and ctx.attempt == 1:
            raise Fail("down")
        return ctx.artifacts.text(file or more)

    ops, source = kit.client.ops, kit.run(flow(store))
    passed, private = source.result()
    steps = [wait_for("more", payload=Artifact | None), approval("ok"), read]
    user = kit.run(Workflow("user", input=Attached, steps=steps), {} if way == "signal" else {"file": passed})
    user.signal("more", passed if way == "signal" else None)
    if way == "failed":
        kit.advance(2 * 86400)
        monkeypatch.setattr(kit.client.session.db, "skew", kit.ledger.db.skew)
        user.approvals()[0].approve(by="ana")
        assert user.wait() == "failed"
    if erase:
        ops.erase(source.id, by="ana")
    else:
        assert ops.prune(1 if way == "failed" else 0) == 1
    user.retry() if way == "failed" else user.approvals()[0].approve(by="ana")
    assert user.result() == "passed"
    with pytest.raises(NotFound):
        kit.client.artifact(private["digest"])
    ops.erase(user.id, by="ana")
    with pytest.raises(NotFound):
        kit.client.artifact(passed["digest"])


def test_a_slow_receiver_delays_no_other_and_is_tried_again(kit, monkeypatch):
    release = threading.Event()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/slow" and not release.is_set():
                release.wait(30)
                return
            self.send_response(204)
            self.end_headers()

    monkeypatch.setattr("ledgerflow.orchestrator.beat.webhooks.TIMEOUT_SECONDS", 0.3)
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        ops, sender = kit.client.ops, WebhookSender(kit.ledger.db)
        for name in ("fast", "slow"):
            ops.add_webhook(name, f"http://127.0.0.1:{server.server_port}/{name}")
        for _ in range(5):
            kit.run(flow(draft))

        def pending():
            sender.sweep()
            return [one["pending"] for one in ops.webhooks()]

        until(lambda: pending() == [0, 5] and ops.failed_deliveries())
        assert ops.failed_deliveries()[0]["error"] == "ReadTimeout"
        release.set()
        until(lambda: ops.resend_webhook("slow") == 0 and pending() == [0, 0])
        server.shutdown()


class Account(BaseModel):
    pin: Annotated[str, Secret]


class Payment(BaseModel):
    card: Annotated[str, Secret]
    token: SecretStr
    account: Account


def test_secrets_stay_out_of_logs_hooks_spans_and_documents(kit, capsys, monkeypatch):
    @step
    def pay(card: str, token: SecretStr, pin: str) -> str:
        logging.getLogger("shop").warning("Paying with %s %s %s", card, token.get_secret_value(), pin)
        return "paid"

    monkeypatch.setattr(kit, "execute", lambda claim: observe.execute(Attempt(kit.host, claim)))
    exporter, provider, calls = InMemorySpanExporter(), TracerProvider(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(logging.getLogger("shop"), "handlers", [logs.Handler(as_json=True)])
    steps = [use(pay, bind={"pin": "account.pin"}), approval("a", of="card"), approval("b", of="account.pin")]
    hooks = [Hooks(before=lambda call: 1 / 0, after=calls.append)]
    input = {"card": "hush-1", "token": "hush-2", "account": {"pin": "hush-3"}}
    run = kit.run(Workflow("pay", input=Payment, steps=steps, hooks=hooks), input, trace_id="ab" * 16)
    for _ in "ab":
        (pending,) = run.approvals()
        assert pending.subject == "[secret]"
        pending.approve(by="ana")
        kit.drain()
    spans, line = exporter.get_finished_spans(), json.loads(capsys.readouterr().err.splitlines()[0])
    assert run.state()["status"] == "completed"
    assert (calls[0].output, set(calls[0].arguments.values())) == ("paid", {"[secret]"})
    assert {f"{span.context.trace_id:032x}" for span in spans} == {line["trace_id"]} == {"ab" * 16}
    assert "hush" not in str([line, calls, run.state(), list(run.events()), [span.to_json() for span in spans]])


def test_doctor_and_metrics_tell_of_missing_processes(kit):
    kit.start(flow(draft))
    assert {"no_worker", "no_orchestrator", "no_beat"} <= {finding["code"] for finding in kit.client.ops.doctor()}
    assert 'ledgerflow_backlog{queue="default"} 1.0' in kit.client.ops.metrics()


def test_the_default_of_a_secret_is_secret(kit):
    class Login(BaseModel):
        password: Annotated[str, Secret] = "hush-1"
        account: Account = Account(pin="hush-2")
        default: str = "shown"

    @step
    def enter(password: str, account: Account) -> str:
        raise Fail("refused", f"{password} {account.pin}")

    run = kit.run(Workflow("login", input=Login, steps=[enter]))
    graph = kit.client.graph("login")
    assert run.state()["error"]["message"] == "[secret] [secret]"
    assert "hush" not in graph.to_json() and graph.input["properties"]["default"]["default"] == "shown"
