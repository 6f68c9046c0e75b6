"""Pauses, spend and shared budgets through the command line, HTTP and the async client."""

import asyncio

import pytest

from ledgerflow import AsyncClient, Budget
from ledgerflow.testing import script
from tests.apps.spending import asking
from tests.support.command import Command
from tests.web.conftest import caller, url

__all__ = ["caller", "url"]
support = asking(budget=Budget(requests=1, per="month", key="customer", name="each"), tenant="customer")


@pytest.fixture
def waiting(kit):
    """A run of acme's that waits for its budget, after one request each of acme and zeta."""
    kit.model(lambda request: script.reply("ok", tokens=(1000, 20)))
    return [kit.run(support, {"customer": name}) for name in ("zeta", "acme", "acme")][-1]


def test_the_command_line(kit, waiting):
    command = Command(kit.database_url)
    lines = [line.split() for line in command("spend", "--by", "tenant,model", "--since", "30d").stdout.splitlines()]
    assert (lines[1], lines[-1]) == (["acme", "priced", "1", "1,020", "1.06"], ["Total", "2", "2,040", "2.12"])
    assert command.json("spend", "--by", "day") == kit.client.spend()
    assert "Choose from" in command("spend", "--by", "week", code=2).stderr
    assert "requests 1 of 1" in command("budget").stdout
    for said in (command("show", waiting.id).stdout, command("doctor", code=None).stdout):
        assert "ledgerflow budget add each --key=acme --requests AMOUNT" in said
    assert "Say whose" in command("budget", "add", "each", "--requests", 1, code=5).stderr

    assert "paused by ana" in command("pause", "--workflow", "support", "--by", "ana").stdout
    command("budget", "add", "each", "--key=acme", "--requests", 1)
    kit.drain()
    for said in (command("show", waiting.id).stdout, command("doctor", code=None).stdout):
        assert "ana" in said and "ledgerflow resume --workflow support" in said
    command("resume", waiting.id, code=6)
    command("pause", code=2)
    assert command.json("pause", waiting.id, "--by", "bo")["paused"]["by"] == "bo"
    assert command.json("resume", "--workflow", "support") == {"paused": {}}
    assert f"ledgerflow resume {waiting.id}" in command("doctor", code=None).stdout
    command("resume", waiting.id)
    kit.drain()
    assert waiting.result() == "ok"


def test_http(kit, waiting, caller):
    viewer, operator = caller("view"), caller("operate", name="bo")
    acme = caller("operate", name="cy", tenants=["acme"])
    assert viewer.get("/api/spend?by=tenant&by=day&since=7d").json() == kit.client.spend(
        by=["tenant", "day"], since="7d"
    )
    assert [row["tenant"] for row in acme.get("/api/spend?by=tenant").json()["rows"]] == ["acme"]
    assert {viewer.get(f"/api/spend?{query}").status_code for query in ("by=x", "since=x", "bye=day")} == {422}
    more = {"name": "each", "key": "acme", "amounts": {"requests": 1}}
    for refused in (viewer, acme):
        assert refused.post("/api/budgets/add", json=more).status_code == 403
        assert refused.post("/api/workflows/support/pause").status_code == 403
    assert operator.post("/api/workflows/support/pause").json() == viewer.get("/api/pauses").json()
    assert operator.post("/api/budgets/add", json=more).json()["budgets"][0]["additions"][0]["by"] == "bo"
    kit.drain()
    assert viewer.get("/api/runs?reason=paused").json()["runs"][0]["paused"]["by"] == "bo"
    assert acme.post(f"/api/runs/{waiting.id}/pause").json()["paused"]["scope"] == "run"
    operator.post("/api/workflows/support/resume")
    assert acme.post(f"/api/runs/{waiting.id}/resume").json()["paused"] is None
    kit.drain()
    assert waiting.result() == "ok"


def test_the_async_client(kit, waiting):
    async def operate():
        async with AsyncClient(kit.database_url, by="ana") as client:
            run = await client.run(waiting.id)
            await client.pause(workflow="support")
            await run.pause()
            assert list(await client.paused()) == ["support"]
            assert await client.add_budget("each", Budget(requests=1), key="acme") == await client.budgets(key="acme")
            await client.resume(workflow="support")
            await run.resume()
            return await client.spend(by="workflow")

    assert asyncio.run(operate())["rows"][0]["requests"] == 2
    kit.drain()
    assert waiting.result() == "ok"
