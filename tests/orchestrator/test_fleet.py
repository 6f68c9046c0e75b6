"""Flower, schedules, health and a rolling deploy, on real processes."""

import contextlib

import httpx2
import pytest
from celery import Celery

from ledgerflow.stack.servers import free_port
from tests.support.cluster import cluster, until


@pytest.fixture(scope="module")
def fleet():
    with cluster("tests.apps.fleet", "worker", "orchestrator", "beat", "beat", lease=10) as running:
        yield running


def test_flower_shows_true_outcomes_and_no_payloads(fleet):
    port, client = free_port(), fleet.client
    flower = fleet.spawn("flower", "--port", str(port), env={"LEDGERFLOW_FLOWER_AUTH": "ana:pass,word"})
    web = httpx2.Client(base_url=f"http://127.0.0.1:{port}", auth=("ana", "pass,word"), trust_env=False, timeout=20)

    def shown(run):
        tasks = web.get("/api/tasks").json().values()
        ended = (task for task in tasks if task["state"] in ("SUCCESS", "FAILURE"))
        return [(task["name"], task["state"]) for task in ended if run.id in (task["args"] or "")]

    def watching():
        assert flower.alive(), flower.log_tail()
        with contextlib.suppress(httpx2.TransportError):
            client.start("plain")
            return any(task["name"] == "plain.first" for task in web.get("/api/tasks").json().values())

    until(watching, 40, 0.3)
    sender = Celery(broker=fleet.stack.broker_url, set_as_current=False)
    sender.send_task("ledgerflow.start", ["plain", {"text": "good-payload"}], {"key": "sent"}, queue="ledgerflow")
    good, bad = until(lambda: client.find("plain", "sent")), client.start("plain", {"text": "bad-payload"})
    assert until(lambda: shown(good)) == [("plain.first", "SUCCESS")]
    assert until(lambda: shown(bad)) == [("plain.first", "FAILURE")]
    workers = web.get("/api/workers?refresh=1")
    pages = "".join(web.get(path).text for path in ("/api/tasks", "/broker", f"/worker/{max(workers.json())}"))
    password = httpx2.URL(fleet.stack.broker_url).password
    assert not [
        text for text in (password, "-payload", "pass,word") if text in pages + workers.text + flower.log_tail()
    ]
    lengths = web.get("/api/queues/length").json()["active_queues"]
    assert {".".join(queue["name"].split(".")[:2]) for queue in lengths} == {
        "ledgerflow",
        "ledgerflow.default",
        "ledgerflow.poller",
    }
    assert all(queue["name"] in web.get("/broker").text for queue in lengths)
    assert [key for key in fleet.redis().scan_iter() if not key.startswith((b"ledgerflow", b"_kombu"))] == []
    assert web.get("/tasks", auth=None).status_code == 401
    assert web.post("/api/task/revoke/x").status_code == 403
    flower.kill()


def test_a_schedule_fires_and_all_is_healthy(fleet):
    until(lambda: sum((run["key"] or "").startswith("schedule:") for run in fleet.client.runs().runs) >= 2)
    until(lambda: fleet.client.ops.doctor() == [])
    assert all(map(fleet.client.ops.healthy, ("worker", "orchestrator", "beat")))
    assert 'ledgerflow_processes{role="beat"} 2.0' in fleet.client.ops.metrics()


def test_a_rolling_deploy_under_load_fails_no_run(fleet):
    client, (old,) = fleet.client, fleet.running("worker")
    held = client.start("breaking")
    moving = client.start_many("compatible", [{}] * 30)
    until(lambda: all(run.state()["status"] == "waiting" for run in (held, *moving)))
    new, load = fleet.spawn("worker", env={"RELEASE": "2"}), []

    def loaded(condition):
        load.extend(client.start_many("compatible", [{}] * 3))
        return condition()

    until(lambda: loaded(lambda: new in fleet.running("worker")), 60, 0.1)
    load += client.start_many("compatible", [{}] * 50)
    old.stop(20)
    version = client.workflows()["compatible"]
    until(lambda: all(run.state()["version"] == version for run in (*moving, *load)))
    assert "no_compatible_worker" in [finding["code"] for finding in client.ops.doctor()]
    for run in (held, *moving, *load):
        run.signal("go", None)
    assert {run.result(30) for run in (*moving, *load)} == {"TICK"}
    assert client.ops.schedules() == []
    # The signal ended the old graph's last node, which needs no worker.
    assert held.wait(10) == "completed"
    assert client.start("breaking").wait(20) == "waiting_human"
    assert client.runs(workflow="compatible", status="failed").runs == []
    (back,) = fleet.start("worker")
    assert "takes no new runs of compatible, breaking" in back.log_tail()
