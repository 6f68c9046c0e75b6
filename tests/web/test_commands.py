"""`token`, `stats` and `serve`, and a start that comes through the broker."""

import json

import httpx2 as httpx
import pytest
from celery import Celery
from click.testing import CliRunner

from ledgerflow.cli import cli
from ledgerflow.stack import free_port
from tests.apps import service
from tests.support.cluster import cluster, until


@pytest.fixture
def command(kit, ledgerflow_database_url):
    runner = CliRunner(env={"LEDGERFLOW_DATABASE_URL": ledgerflow_database_url})
    return lambda line: runner.invoke(cli, line.split(), catch_exceptions=False)


def test_token_commands(kit, command):
    (token,) = command("token create lee --role approve --role start --group legal").stdout.splitlines()
    who = kit.client.tokens.identify(token)
    assert (who.name, who.roles, who.groups) == ("lee", ["start", "approve"], ["legal"])
    assert "legal" in (listed := command("token list").stdout) and token not in listed
    assert "Did you mean 'approve'" in command("token create lee --role approver").stderr
    assert "its own --group" in command("token create lee --role approve --group legal,finance").stderr
    assert command("token revoke nobody").exit_code == 5
    assert command("token revoke lee").exit_code == 0
    assert [one["status"] for one in json.loads(command("token list --json").stdout)] == ["revoked"]


def test_a_token_can_be_limited_to_workflows_and_tenants(kit, command):
    kit.register(service.echo)
    made = command("token create shop --role start --workflow echo --workflow ecko --tenant acme")
    who = kit.client.tokens.identify(made.stdout.strip())
    assert (who.workflows, who.tenants) == (["echo", "ecko"], ["acme"])
    assert "'ecko'" in made.stderr and "'echo'" not in made.stderr
    assert "acme" in command("token list").stdout


def test_stats_command(kit, command):
    kit.run(service.routed, {"text": "a"})
    assert json.loads(command("stats routed --json").stdout) == kit.client.stats("routed")
    text = command("stats").stdout
    assert "From the only run." in text and "Completion rate 100.0%" in text and text.count("never taken") == 2


def test_a_real_server_and_starts_from_plain_celery():
    with cluster("tests.apps.service") as running:
        port, client = free_port(), running.client
        server = running.spawn("serve", "--port", str(port))
        running.start("worker", "orchestrator")
        with Celery(broker=running.stack.broker_url, set_as_current=False) as sender:
            for input in ({"text": "hi"}, {"text": "hi"}, {"text": 7}):
                sender.send_task("ledgerflow.start", args=["echo", input], kwargs={"key": f"k-{input['text']}"})
        run = until(lambda: client.find("echo", "k-hi"))
        until(lambda: client.refused_starts() and "Serving on" in server.log_tail())
        headers = {"Authorization": f"Bearer {client.tokens.create('olga', roles=['operate'])}"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=30) as http:
            assert http.get(f"/api/runs/{run.id}/result?timeout=25").json() == {"status": "completed", "output": "HI"}
            (refused,) = http.get("/api/inbox").json()["refused_starts"]
            assert (refused["key"], refused["code"]) == ("k-7", "invalid_input")
            assert len(http.get("/api/runs").json()["runs"]) == 1
            with http.stream("GET", f"/api/runs/{client.start('patient').id}/stream") as stream:
                server.stop()
                stream.read()
        assert "Traceback" not in server.log_tail()
        misdirected_starts_are_visible_and_leak_nothing(running)


def misdirected_starts_are_visible_and_leak_nothing(running):
    start, args = "ledgerflow.start", ["login", {"user": "ana", "password": "hush"}]
    options = ({"key": 0}, {"task": 1}, {"workflow": "echo"}, {"priority": True})
    with Celery(broker=running.stack.broker_url, set_as_current=False) as sender:
        sent = [
            sender.send_task("ledgerflow.strat", args),
            sender.send_task(start, args, serializer="pickle"),
            *(sender.send_task(start, args, wrong) for wrong in options),
        ]
    until(lambda: {one.id for one in sent} <= {one["id"] for one in running.client.refused_starts()})
    assert running.client.runs(workflow="login").runs == []
    assert "hush" not in running.logs() and "Traceback" not in running.logs()
