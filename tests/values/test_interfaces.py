"""A real worker's verdict reaches the caller, whichever way they came."""

import json

import httpx2 as httpx
import pytest

from ledgerflow import InvalidInput
from tests.apps.values import Payment
from tests.support.cluster import cluster as new_cluster, until
from tests.support.command import Command
from tests.support.serving import serving


@pytest.fixture(scope="module")
def cluster():
    with new_cluster("tests.apps.values") as cluster:
        cluster.start("orchestrator", "worker")
        cluster.client.session.verdicts.seconds = 30
        yield cluster


@pytest.fixture(scope="module")
def api(cluster):
    headers = {"Authorization": f"Bearer {cluster.client.tokens.create('ana', roles=['admin'])}"}
    with serving(cluster.client) as url, httpx.Client(base_url=url, headers=headers, timeout=60, verify=False) as api:
        yield api


def test_python(cluster):
    with pytest.raises(InvalidInput, match="unlucky"):
        cluster.client.start("payment", {"amount": 13}, key="python")
    run = cluster.client.start("payment", Payment(amount=5), key="python")
    (review,) = until(run.approvals)
    with pytest.raises(InvalidInput, match="unlucky"):
        review.approve(value={"amount": 13})
    assert review.approve(value={**review.subject, "rate": "0.5"}) == "accepted"
    assert run.result(30) == "500 at 0.5"


def test_http(cluster, api):
    def start(input):
        body = f'{{"workflow": "payment", "key": "http", "input": {input}}}'
        return api.post("/api/runs", content=body, headers={"Content-Type": "application/json"})

    refused, started = start('{"amount": 13}'), start('{"amount": 5, "rate": 1.123456789012345670}')
    assert (refused.status_code, "unlucky" in refused.text, started.status_code) == (422, True, 200)
    run = cluster.client.run(started.json()["id"])
    at = f"/api/approvals/{until(run.approvals)[0].id}/approve"
    assert api.post(at, json={"value": {"amount": 13}}).status_code == 422
    assert api.post(at).status_code == 200
    assert run.result(30) == "500 at 1.123456789012345670"
    batch = {"workflow": "payment", "runs": [{"input": {"amount": amount}} for amount in (1, 13)]}
    assert [one["index"] for one in api.post("/api/runs/batch", json=batch).json()["refused"]] == [1]


def test_the_command_line(cluster, tmp_path):
    command = Command(cluster.stack.database_url)
    assert "unlucky" in command("start", "payment", "-i", '{"amount": 13}', code=2).output
    (tmp_path / "rows.csv").write_text("amount\n2\n13\n")
    said = command("start", "payment", "-i", tmp_path / "rows.csv", code=1).output
    assert "Line 3 of" in said and "unlucky" in said and "Started 1 of 2 rows" in said


def test_with_no_worker_each_says_that_the_value_is_still_being_checked(cluster, api):
    from tests.apps.values import unserved

    cluster.client.session.ledger.registry.register([unserved().graph])
    assert cluster.client.start("unserved", {"amount": 13}).acceptance == "checking"
    reply = api.post("/api/runs", json={"workflow": "unserved", "input": {"amount": 13}})
    assert (reply.status_code, reply.json()["acceptance"]) == (202, "checking")
    said = Command(cluster.stack.database_url)("start", "unserved", "-i", json.dumps({"amount": 13})).output
    assert "Not accepted yet" in said
