"""Shared budgets and pauses on real processes. The endpoint's own count is the judge."""

import threading
from collections import Counter

import pytest

from ledgerflow import Budget
from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.testing.script import reply
from tests.apps import spending
from tests.support.cluster import cluster, until

pytestmark = pytest.mark.slow
COST = 0.2  # Of each reply: 50 tokens read and 50 written.


class Provider:
    """Keeps its replies back until it is opened."""

    def __init__(self):
        self.open = threading.Event()

    def __call__(self, request):
        self.open.wait(60)
        return reply("ok", tokens=(50, 50), delay=0.02)


@pytest.fixture(scope="module")
def world():
    provider, roles = Provider(), ["worker --concurrency 4"] * 4
    with (
        ScriptedEndpoint(lambda request: provider(request)) as endpoint,
        cluster(spending.__name__, *roles, "orchestrator", env={"OPENAI_BASE_URL": endpoint.url}, lease=5) as running,
    ):
        yield running, endpoint, provider


def test_a_pause_holds_chains_chords_and_new_runs_across_workers(world):
    running = world[0]
    client, begun = running.client, running.folder / "begun"
    runs = [client.start(name) for name in ("chain", "fan", "chain")]
    until(lambda: begun.exists() and len(begun.read_text().splitlines()) == 4)
    client.pause(workflow="fan")
    for run in (runs[0], runs[2]):
        run.pause()
    runs.append(client.start("fan"))
    (running.folder / "go").touch()
    until(lambda: {run.status() for run in runs} == {"waiting"})
    assert len(begun.read_text().splitlines()) == 4
    client.resume(workflow="fan")
    for run in (runs[0], runs[2]):
        run.resume()
    assert [run.result(30) for run in runs] == [None] * 4
    assert list(Counter(begun.read_text().splitlines()).values()) == [1] * 14


def test_four_workers_and_a_kill_never_overspend_a_shared_budget(world):
    running, endpoint, provider = world
    client = running.client
    client.start_many("sales", [{"customer": name, "text": name} for name in ("acme", "zeta") for _ in range(40)])
    client.start_many("help_desk", [{"text": "help"}] * 40)
    until(lambda: len(endpoint.requests) == 16)  # Every thread has one in flight.
    running.running("worker")[0].kill()
    provider.open.set()

    def settled():
        return (
            client.select(reason="over_budget").count()
            + sum(client.select(workflow=name, status="completed").count() for name in ("sales", "help_desk"))
            == 120
            and not client.select(status="running").count()
        )

    for allowed in (12, 24):
        until(settled, 90, every=0.2)
        sent = Counter(request.messages[-1]["content"] for request in endpoint.requests)
        print(f"allowed {allowed}, spent {sent.total() * COST:.1f}: {dict(sent)}")
        assert 9 < sent.total() * COST <= allowed  # The killed worker's requests were charged in full.
        assert max(sent["acme"], sent["zeta"]) <= 25
        assert client.spend()["total"]["requests"] == sent.total()
        assert client.select(workflow="help_desk", status="failed").count() == 0
        if allowed == 12:
            client.add_budget("company", Budget(cost=12))
    assert (sent["acme"], sent["zeta"], sent["help"] >= 40) == (25, 25, True)
