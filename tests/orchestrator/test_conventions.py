"""What we share with the outside: cron lines, model keys, trace context and the oldest Redis."""

from datetime import UTC, datetime

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ledgerflow import BuildError, Model, Schedule, Workflow, llm, step
from ledgerflow.common import traces
from ledgerflow.models.stores.cron import Cron
from ledgerflow.stack import programs
from ledgerflow.testing import script
from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.gateway import ModelRequest
from ledgerflow.worker.telemetry import observe
from tests.support.command import Command
from tests.worker.test_gateway import HELLO, outcomes

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@step
def tally() -> int:
    return 1


@llm(model=Model("small", "http://127.0.0.1:8080/v1"), max_tokens=50)
def greeting() -> str:
    return "Say hello."


report = Workflow("report", steps=[tally])
monthly = Schedule("monthly", report, cron="0 9 5-5 * *", timezone="Asia/Tokyo")


@pytest.mark.parametrize(
    ("cron", "ticks"),
    [
        ("0 9 5-5 * *", ["01-05 09:00:00", "02-05 09:00:00"]),
        ("0 9-9,17 * * *", ["01-01 09:00:00", "01-01 17:00:00"]),
        ("0 9 * * SUN-sun", ["01-03 09:00:00", "01-10 09:00:00"]),
        ("0 9 * * 7-7", ["01-03 09:00:00", "01-10 09:00:00"]),
        ("0 9 * * 0-7", ["01-01 09:00:00", "01-02 09:00:00"]),
        ("0 9 1 mar-3 *", ["03-01 09:00:00", "03-01 09:00:00"]),
        ("0 9 * * fri-mon", ["01-01 09:00:00", "01-02 09:00:00"]),
        ("30 2 * * * 15", ["01-01 02:30:15", "01-02 02:30:15"]),
        ("* 9-17 * * * */10", ["01-01 09:00:00", "01-01 09:00:10"]),
        ("* * * * * *", ["01-01 00:00:01", "01-01 00:00:02"]),
        ("@daily", ["01-02 00:00:00", "01-03 00:00:00"]),
    ],
)
def test_cron_lines_that_fire(cron, ticks):
    stored, time = Schedule("s", report, cron=cron).definition, datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    for tick in ticks:
        time = Cron(stored.cron, stored.zone).after(time)
        assert f"{datetime.fromtimestamp(time, UTC):%m-%d %H:%M:%S}" == tick


@pytest.mark.parametrize(
    ("cron", "reason"),
    [
        ("0 */5 * * * *", "seconds first"),
        ("0 0 9 * * 1-5", "seconds first"),
        ("0 0 12 * * ?", "seconds first"),
        ("0 0 12 * * ? 2030", "more than six"),
        ("R 9 * * *", "another minute at each tick"),
        ("0 1,R(9-17) * * *", "another hour at each tick"),
        ("*/90 * * * *", "above 60"),
        ("0 9 */2 * mon", "crons differ"),
    ],
)
def test_cron_lines_that_would_surprise_are_refused(cron, reason):
    with pytest.raises(BuildError, match=reason):
        Schedule("s", report, cron=cron)


def test_check_shows_the_next_ticks(ledgerflow_database_url):
    ledgerflow = Command(ledgerflow_database_url)
    (shown,) = ledgerflow.json("check", __name__, "--offline")["schedules"]
    assert [tick[8:] for tick in shown["next"]] == ["05T09:00:00+09:00"] * 3
    assert ledgerflow("check", __name__, "--offline").stdout.count("-05 09:00:00 +0900") == 3


def test_openai_credentials_go_to_the_default_endpoint_only(monkeypatch):
    ambient = {"API_KEY": "hush-key", "ORG_ID": "hush-org", "PROJECT_ID": "hush-project", "ADMIN_KEY": "hush-admin"}
    for name, value in (ambient | {"CUSTOM_HEADERS": "X-Gateway: hush-header"}).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setenv("OTHER_KEY", "its-own")
    with ScriptedEndpoint("a", "b") as usual, ScriptedEndpoint("c", "d", script.http_error(401, "No.")) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", usual.url)
        models = ["m", Model("m", usual.url + "/"), Model("m", other.url, api_key_env="OTHER_KEY")]
        outcomes(*(ModelRequest(HELLO, model) for model in models))
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer hush-header")
        _, refused = outcomes(*[ModelRequest(HELLO, Model("m", other.url))] * 2)
    sent = [(one.headers["authorization"], one.headers["openai-organization"]) for one in usual.requests]
    assert sent == [("Bearer hush-key", "hush-org")] * 2
    assert [one.headers["authorization"] for one in other.requests] == ["Bearer its-own", "Bearer none", "Bearer none"]
    assert "hush" not in str([dict(one.headers) for one in other.requests])
    assert refused.code == "model_auth" and "api_key_env" in refused.message


@pytest.fixture
def spans(kit, monkeypatch):
    monkeypatch.setattr(kit, "execute", lambda claim: observe.execute(Attempt(kit.host, claim)))
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_a_traceparent_keeps_its_parent_and_its_sampling_flag(kit, spans):
    kit.run(report, trace_id=f"00-{TRACE}-{PARENT}-00")
    assert not spans()
    assert kit.run(report, trace_id=f"01-{TRACE}-{PARENT}-01-more").state()["trace_id"] == TRACE
    assert [(span.context.trace_id, span.parent.span_id) for span in spans()] == [(int(TRACE, 16), int(PARENT, 16))]


def test_a_model_span_follows_the_conventions_and_holds_no_text(kit, spans):
    kit.model(script.reply("Hello.", tokens=(7, 2)))
    kit.run(Workflow("greet", steps=[greeting]))
    chat, node = spans()
    assert (chat.name, chat.kind, chat.parent) == ("chat small", trace.SpanKind.CLIENT, node.context)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 2,
        "server.address": "127.0.0.1",
        "server.port": 8080,
    }
    assert expected.items() <= dict(chat.attributes).items()
    assert "ello" not in chat.to_json()


@pytest.mark.parametrize("text", [f"ff-{TRACE}-{PARENT}-01", f"00-{'0' * 32}-{PARENT}-01", f"00-{TRACE}-{'0' * 16}-01"])
def test_an_invalid_traceparent_is_only_text(text):
    assert (traces.parse(text), traces.trace_id(text)) == (None, text)


def test_a_redis_on_the_path_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    for name, version in (("redis-server", "6.0.16"), ("valkey-server", "7.2.5")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho Server v={version} sha=0\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert programs.redis_server() == tmp_path / "valkey-server"
