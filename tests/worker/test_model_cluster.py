import json
import time

import pytest

from ledgerflow.models.postgres import live
from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.testing.script import hang, reply, tool_call
from tests.support.cluster import cluster, until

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
        print("requests:", len(endpoint.requests), "answered:", sum(item["ok"] for item in results))
        assert len(endpoint.requests) <= 100
        assert {item.get("code") for item in results} == {None, "model_budget_exhausted"}


def test_queries_keep_to_a_rate_limit():
    queries, times = [f"Query {n}" for n in range(1540)], []
    with (
        ScriptedEndpoint(lambda request: times.append(time.monotonic()) or "ok", rate_limit=(300, 5)) as endpoint,
        cluster("tests.apps.asking", *ROLES, env={"OPENAI_BASE_URL": endpoint.url}) as running,
    ):
        results = running.client.start("paced", {"queries": queries}).result(timeout=120)
        print(
            "requests:",
            len(times),
            "429s:",
            endpoint.throttled,
            "share of quota:",
            len(times) / (times[-1] - times[0]) / 60,
        )
        assert [item["ok"] for item in results] == [True] * len(queries)
        assert endpoint.throttled < len(endpoint.requests) / 100


def test_a_killed_agent_repeats_no_recorded_request_and_no_write():
    replies = (*(tool_call("write", line=n) for n in (1, 2)), hang(), tool_call("write", line=3), "All written.")
    with (
        ScriptedEndpoint(*replies) as endpoint,
        cluster("tests.apps.asking", *ROLES[1:], env={"OPENAI_BASE_URL": endpoint.url}) as running,
        running.db.open() as listener,
    ):
        listener.execute(f"SET application_name = '{live.LISTENER}'; LISTEN {live.CHANNEL}")
        run = running.client.start("writing", {})
        until(lambda: len(endpoint.requests) == 3)
        running.running("worker")[0].kill()
        running.start(ROLES[0])
        assert run.result(timeout=60) == "All written."
        assert [len(request.messages) for request in endpoint.requests] == [1, 3, 5, 5, 7]
        assert (running.folder / "written").read_text() == "1\n2\n3\n"
        notices = [json.loads(notice.payload) for notice in listener.notifies(timeout=1)]
        assert "".join(notice["text"] for notice in notices) == "All written."


def test_calls_in_flight_are_limited_across_workers():
    flying, peaks = [], []

    def answer(request):
        flying.append(request)
        peaks.append(len(flying))
        time.sleep(0.1)
        flying.pop()
        return "ok"

    with (
        ScriptedEndpoint(answer) as endpoint,
        cluster("tests.apps.asking", *ROLES, env={"OPENAI_BASE_URL": endpoint.url}) as running,
    ):
        assert len(running.client.start("narrow", {"queries": ["q"] * 12}).result(timeout=60)) == len(peaks) == 12
        assert max(peaks) <= 2
