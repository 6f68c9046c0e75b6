"""Server-sent events."""

import contextlib
import json
import threading

from ledgerflow import Tags, Workflow, llm
from ledgerflow.models.postgres import live
from tests.apps import service
from tests.support.cluster import until


def events(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            fields.update([line.split(": ", 1)])
        elif "event" in fields:
            yield fields["event"], fields.get("id"), json.loads(fields["data"])
            fields = {}


def connections(kit, name="%"):
    sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE %s"
    return kit.ledger.db.query(sql, (name,))[0][0]


def test_a_stream_resumes_with_no_gap_and_ends_with_its_run(kit, api):
    run = kit.run(service.review)
    address = f"/api/runs/{run.id}/stream"
    with api.stream("GET", address) as response:
        seen = [event for _, event in zip(range(3), events(response), strict=False)]
    with api.stream("GET", f"{address}?after=0", headers={"Last-Event-ID": seen[-1][1]}) as response:
        for event in events(response):
            seen.append(event)
            if event[2].get("type") == "run.waiting_human":
                run.approve()
    changes = [("change", str(event["seq"]), event) for event in run.events()]
    assert seen == [*changes, ("end", None, {"status": "completed"})]


class Reply(Tags):
    analysis: str
    answer: str


@llm(output=Reply)
def draft(text: str) -> str:
    return text


def test_tokens_and_whole_sections_arrive(kit, api):
    long = "长" * 3000  # More than one notice holds.
    text = f"<analysis>{long}</analysis><answer>Yes</answer>"
    kit.model(text)
    run = kit.start(Workflow("drafting", input=service.Note, steps=[draft]))
    with api.stream("GET", f"/api/runs/{run.id}/stream") as response:
        until(lambda: connections(kit, live.LISTENER))
        kit.drain()
        seen = list(events(response))
    assert "".join(data["text"] for name, _, data in seen if name == "token") == text
    sections = [(data["path"], data["tag"], data["text"]) for name, _, data in seen if name == "section"]
    assert sections == [("draft", "analysis", long), ("draft", "answer", "Yes")]


def test_revoking_a_token_ends_its_streams_and_no_others(kit, caller):
    run = kit.run(service.patient)
    address = f"/api/runs/{run.id}/stream?after={run.state()['last_event']}"
    with (
        caller("view", name="gone").stream("GET", address) as revoked,
        caller("view", name="kept").stream("GET", address) as kept,
    ):
        kit.client.tokens.revoke("gone")
        run.signal("go", "now")
        assert list(events(revoked)) == []
        assert list(events(kept))[-1][0] == "end"


def test_streams_share_connections_and_threads(kit, api):
    run = kit.run(service.patient)
    before = connections(kit), threading.active_count()
    with contextlib.ExitStack() as exits:
        streams = [exits.enter_context(api.stream("GET", f"/api/runs/{run.id}/stream")) for _ in range(80)]
        until(lambda: connections(kit, live.LISTENER) == 1)
        assert connections(kit) - before[0] < 20 and threading.active_count() - before[1] < 40
        run.signal("go", "now")
        assert {list(events(stream))[-1][0] for stream in streams} == {"end"}
    until(lambda: not connections(kit, live.LISTENER))
