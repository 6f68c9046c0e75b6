"""Text from people and models that Postgres cannot hold is stored with escapes."""

import pytest

from ledgerflow import agent, approval, ask, team
from ledgerflow.testing.script import tool_call
from tests.engine.test_waits import Even
from tests.support.helpers import events, flow

COMMENTS = pytest.mark.parametrize(("comment", "stored"), [("a\x00b", r"a\x00b"), ("a\ud800b", r"a\ud800b")])


@COMMENTS
def test_the_comment_on_an_edit_that_a_worker_checks(kit, comment, stored):
    run = kit.run(flow(approval("review", of="even"), even=Even), {"even": {"n": 2}})
    run.approve(value={"n": 4}, comment=comment)
    assert run.result()["comment"] == stored


@COMMENTS
@pytest.mark.parametrize(("type_", "answer"), [(int, 4), (Even, {"n": 4})])
def test_the_comment_on_an_answer(kit, comment, stored, type_, answer):
    run = kit.run(flow(ask("number", output=type_)))
    run.approve(value=answer, comment=comment)
    assert run.result() == answer
    assert events(run, "node.succeeded")[-1]["data"]["comment"] == stored


def test_the_brief_of_a_handoff(kit):
    @agent(tools=[])
    def a() -> str:
        return "Help."

    @agent(tools=[])
    def b() -> str:
        return "Help."

    kit.model(tool_call("transfer_to_b", brief="a\x00b"), "done")
    assert kit.run(flow(team("desk", agents=[a, b]))).result() == "done"
    assert kit.requests[-1].messages[-1]["content"].endswith(r"a\x00b")
