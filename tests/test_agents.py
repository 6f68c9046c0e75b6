import pytest
from pydantic import BaseModel

from ledgerflow import Budget, Workflow, action, agent, step, team, tool
from ledgerflow.testing.script import tool_call, truncated


class Ticket(BaseModel):
    order: str = "A1"


@step
def look(key: int) -> int:
    return key * 2


@action
def refund(order_id: str, amount: int) -> str:
    return f"{order_id}:{amount}"


def helper(name, *tools, **options):
    return agent(tools=tools, **options)(lambda: "Help.").using(name, None, {})


def flow(node, **options):
    return Workflow("flow", input=Ticket, steps=[node], **options)


def test_mistakes_go_back_to_the_model_and_a_top_up_resumes(kit):
    kit.model(tool_call("nope"), tool_call("look", key="x"), tool_call("look", key=2), "done")
    run = kit.run(flow(helper("a", look), budget=Budget(requests=3)), {})
    assert run.reason == "model_budget_exhausted"
    run.retry(add_budget=Budget(requests=1))
    assert run.result() == "done"
    assert [m["content"][:5] for m in kit.requests[-1].messages if m["role"] == "tool"] == ["Error", "Error", "4"]


@pytest.mark.parametrize(
    ("replies", "code"),
    [
        ([tool_call("look", key=1)] * 3, "repeated_call"),
        ([tool_call("look", key=n) for n in range(5)], "turn_limit"),
        ([truncated(tool_call("look", key=1))], "model_truncated"),
    ],
)
def test_an_agent_is_bounded(kit, replies, code):
    kit.model(*replies)
    assert (kit.run(flow(helper("a", look)), {}).reason, len(kit.requests)) == (code, len(replies))


def test_an_approval_holds_after_a_handoff(kit):
    pay = tool(refund, bind={"order_id": "order"}, approval=True, covers=["b"])
    call = tool_call("refund", amount=5)
    kit.model(call, tool_call("transfer_to_b", brief="yours"), call, "done")
    run = kit.run(flow(team("desk", agents=[helper("a", pay, look), helper("b", pay)])), {})
    assert run.approvals()[0].subject["arguments"] == {"order_id": "A1", "amount": 5}
    run.approve()
    assert run.result() == "done"
    assert (kit.requests[-1].tools, kit.requests[-1].messages[-1]["content"]) == (["refund", "transfer_to_a"], "A1:5")


def test_a_delegate_shares_the_budget_and_resumes(kit):
    kit.model(tool_call("b"), "inner", "outer")
    run = kit.run(flow(helper("a", helper("b")), budget=Budget(requests=1)), {})
    assert run.reason == "model_budget_exhausted"
    run.retry(add_budget=Budget(requests=2))
    assert (run.result(), kit.requests[-1].messages[-1]["content"]) == ("outer", "inner")


def test_a_conversation_carries_on(kit):
    kit.model(tool_call("look", key=1), "one", "two")
    steps = [helper(name, look, conversation="chat") for name in "ab"]
    assert kit.run(Workflow("flow", input=Ticket, steps=steps), {}).result() == "two"
    assert [m["role"] for m in kit.requests[-1].messages] == ["user", "assistant", "tool", "assistant", "user"]


def test_storage_grows_in_proportion_to_the_turns(kit):
    def stored(turns):
        kit.model(*[tool_call("look", key=n) for n in range(turns)], "done")
        run = kit.run(flow(helper("a", look, max_turns=101)), {})
        assert run.result() == "done"
        return kit.ledger.db.query("SELECT sum(length(payload)) FROM ledgerflow.events WHERE run_id = %s", (run.id,))[
            0
        ][0]

    assert stored(100) < 2.2 * stored(50)


def test_a_token_budget_sets_max_tokens_and_a_cost_budget_needs_a_price(kit):
    kit.model("done")
    assert kit.run(flow(helper("a"), budget=Budget(tokens=500)), {}).result() == "done"
    assert 0 < kit.requests[0].body["max_tokens"] < 500
    assert kit.run(flow(helper("a"), budget=Budget(cost=1)), {}).reason == "model_price_unknown"
