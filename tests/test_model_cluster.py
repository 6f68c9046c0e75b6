import csv
import time

import pytest

from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.testing.script import reply
from tests.cluster import SHARED, cluster, until

pytestmark = pytest.mark.slow
ROLES = ("worker --concurrency 30", "worker --concurrency 30", "orchestrator")


def test_a_budget_holds_through_a_kill():
    with (
        ScriptedEndpoint(lambda request: reply("ok", delay=0.3)) as endpoint,
        cluster("tests.apps.asking", *ROLES, env={"OPENAI_BASE_URL": endpoint.url}) as running,
    ):
        run = running.client.start("capped", {"queries": ["q"] * 1000})
        until(lambda: len(endpoint.requests) >= 50)
        running.running("worker")[0].kill()
        results = run.result(timeout=90)
        print("FIGURES", len(endpoint.requests), sum(item["ok"] for item in results))
        assert len(endpoint.requests) <= 100
        assert {item.get("code") for item in results} == {None, "model_budget_exhausted"}


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")
def test_queries_keep_to_a_rate_limit():
    with (SHARED / "data/support-queries.csv").open(newline="") as file:
        queries, times = [row["text"] for row in csv.DictReader(file)], []
    with (
        ScriptedEndpoint(lambda request: times.append(time.monotonic()) or "ok", rate_limit=(300, 5)) as endpoint,
        cluster("tests.apps.asking", *ROLES, env={"OPENAI_BASE_URL": endpoint.url}) as running,
    ):
        results = running.client.start("paced", {"queries": queries}).result(timeout=120)
        print("FIGURES", len(times), endpoint.throttled, len(times) / (times[-1] - times[0]) / 60)
        assert [item["ok"] for item in results] == [True] * len(queries)
        assert endpoint.throttled < len(endpoint.requests) / 100
