import pytest
from pydantic import BaseModel

from ledgerflow import Budget, BuildError, Context, Fail, Workflow, action, agent, approval, step, team, tool
from ledgerflow.orchestrator.engine.outcomes import Crashed, Failed
from ledgerflow.testing.script import http_error, raw, tool_call, tool_calls, truncated
from tests.support.staging import claim_next, finish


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


def test_an_unused_approval_holds_after_a_handoff(kit):
    def closed_to_a(ctx, order_id, amount):
        if ctx.path.startswith("desk.a"):
            raise Fail("closed")
        return refund(order_id, amount)

    kit.replace(refund, closed_to_a)
    pay = tool(refund, bind={"order_id": "order"}, approval=True, covers=["b"])
    call = tool_call("refund", amount=5)
    kit.model(call, tool_call("transfer_to_b", brief="yours"), call, "done")
    run = kit.run(flow(team("desk", agents=[helper("a", pay, look), helper("b", pay)])), {})
    assert run.approvals()[0].subject["arguments"] == {"order_id": "A1", "amount": 5}
    run.approve()
    assert run.result() == "done"
    assert (kit.requests[-1].tools, kit.requests[-1].messages[-1]["content"]) == (["refund", "transfer_to_a"], "A1:5")


@pytest.mark.parametrize("between", [tool_call("look", key=1), tool_call("transfer_to_b", brief="yours")])
def test_an_approval_covers_one_execution(kit, between):
    pay = tool(refund, approval=True, covers=["b"])
    kit.model(PAY, between, PAY, "done")
    run = kit.run(flow(team("desk", agents=[helper("a", pay, look), helper("b", pay)])), {})
    run.approve()
    run.reject()
    assert run.result() == "done"
    assert [text[:5] for text in told(kit)][::2] == ["A:5", "Error"]


def test_an_unused_approval_is_taken_once_and_expires(kit):
    paid = []

    def closed_to_a(ctx):
        if ".b-" not in ctx.path:
            raise Fail("closed")
        paid.append(ctx.path)
        return "paid"

    kit.replace(refund, closed_to_a)
    pay = tool(refund, approval=True, covers=["b"], valid_for=60)
    desk = flow(helper("a", pay, helper("b", pay), tool(look, approval=True), max_turns=9))
    kit.model(tool_calls(PAY, tool_call("b")), PAY, "inner", tool_call("look", key=1), tool_call("b"), PAY)
    run = kit.run(desk, {})
    run.approve(), run.approve()
    assert (len(paid), run.approvals()[0].subject["agents"]) == (1, ["b"])
    kit.model(PAY, tool_call("look", key=1), tool_call("b"), PAY)
    run = kit.run(desk, {})
    run.approve()
    kit.advance(61)
    run.approve()
    assert (len(paid), run.approvals()[0].subject["agents"]) == (1, ["b"])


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


@pytest.mark.slow
def test_storage_grows_in_proportion_to_the_turns(kit):
    def stored(turns):
        kit.model(*[tool_call("look", key=n) for n in range(turns)], "done")
        run = kit.run(flow(helper("a", look, max_turns=101)), {})
        assert run.result() == "done"
        return kit.ledger.db.query("SELECT sum(length(payload)) FROM ledgerflow.events WHERE run_id = %s", (run.id,))[
            0
        ][0]

    assert stored(100) < 2.2 * stored(50)


def told(kit):
    return [message["content"] for message in kit.requests[-1].messages if message["role"] == "tool"]


def test_the_model_cannot_set_a_bound_argument_or_repeat_a_write(kit):
    call = tool_call("refund", amount=5)
    kit.model(tool_call("refund", amount=5, order_id="B2"), call, call, "done")
    run = kit.run(flow(helper("a", tool(refund, bind={"order_id": "order"}))), {})
    assert [text[:5] for text in told(kit)] == ["Error", "A1:5", "Error"]
    assert run.path == ["a", "a.refund-2"]
    assert "order_id" not in str(kit.requests[0].body["tools"])


def test_every_call_of_a_turn_is_answered_in_order(kit):
    kit.replace(refund, Fail("closed", "The till is closed."))
    write, broken = tool_call("refund", order_id="A", amount=1), tool_call("look", "{")
    kit.model(tool_calls(tool_call("look", key=1), tool_call("look", key=2), write, broken), "done")
    assert kit.run(flow(helper("a", look, refund)), {}).result() == "done"
    assert told(kit)[:3] == ["2", "4", "Error: The till is closed."]
    assert "did not run" in told(kit)[3]


def test_an_approval_is_asked_again_for_other_arguments_agents_or_times(kit):
    pay = tool(
        refund, bind={"order_id": "order"}, approval=approval("ok", when=lambda amount: amount > 1), valid_for=60
    )
    one, five, six = (tool_call("refund", amount=amount) for amount in (1, 5, 6))
    kit.model(one, five, six, five, tool_call("transfer_to_b", brief="yours"), five, "done")
    run = kit.run(flow(team("desk", agents=[helper("a", pay), helper("b", pay)])), {})
    run.approve()
    kit.advance(61)
    run.reject(comment="Too much.")
    run.approve()
    assert run.approvals()[0].subject["agents"] == ["b"]
    run.approve()
    assert run.result() == "done"
    assert [text[:5] for text in told(kit)] == ["A1:1", "A1:5", "Error", "A1:5", "Hande", "A1:5"]


def test_handoffs_are_bounded_and_give_no_fresh_budget(kit):
    kit.model(lambda request: tool_call(request.tools[0], brief="yours"))
    assert kit.run(flow(team("desk", agents=[helper("a"), helper("b")], max_handoffs=2)), {}).reason == "handoff_limit"
    assert len(kit.requests) == 3
    run = kit.run(flow(team("desk", agents=[helper("a", budget=Budget(requests=1)), helper("b")])), {})
    assert (run.reason, len(kit.requests)) == ("model_budget_exhausted", 5)
    kit.model("done")
    run.retry(add_budget=Budget(requests=1))
    assert run.result() == "done"


PAY = tool_call("refund", order_id="A", amount=5)


@pytest.mark.parametrize(
    ("replies", "writes"),
    [
        ([tool_calls(PAY, PAY)], 1),
        ([PAY, tool_call("refund", '{"amount": 5.0, "order_id": "A"}')], 1),
        ([PAY, tool_calls(PAY, tool_call("look", key=1))], 1),
        ([PAY, tool_call("refund", order_id="A ", amount=5)], 2),
    ],
)
def test_a_repeated_write_is_known_by_its_arguments(kit, replies, writes):
    kit.model(*replies, "done")
    run = kit.run(flow(helper("a", refund, look)), {})
    assert (run.result(), sum("refund" in path for path in run.path)) == ("done", writes)


@pytest.mark.parametrize(("first", "then"), [("paid", "Error"), (Fail("closed", "Closed."), "paid")])
def test_after_a_top_up_only_a_failed_write_is_made_again(kit, first, then):
    kit.replace(refund, first)
    kit.model(PAY, PAY, "done")
    run = kit.run(flow(helper("a", refund), budget=Budget(requests=1)), {})
    kit.replace(refund, "paid")
    run.retry(add_budget=Budget(requests=2))
    assert told(kit)[-1].startswith(then)


def test_a_write_that_may_have_landed_keeps_its_key(kit):
    keys = []

    @action(idempotent=True)
    def send(ctx: Context) -> str:
        keys.append(ctx.idempotency_key)
        if ctx.path == "a.send-1":
            raise TimeoutError
        return "sent"

    kit.model(*[tool_call("send"), tool_call("look", key=1)] * 3, "done")
    run = kit.run(flow(helper("a", send, look, max_turns=7)), {})
    assert (run.node("a.send-1")["status"], len(kit.requests)) == ("unknown", 1)
    run.resolve("a.send-1", happened=False)
    assert run.result() == "done"
    assert len(set(keys[:-1])) == 1 and keys[-1] != keys[0]


def test_an_approval_does_not_cover_another_function_of_the_same_name(kit):
    @action
    def charge(order_id: str, amount: int) -> str:
        return "charged"

    a = helper("a", tool(refund, approval=True, covers=["b"]))
    kit.model(PAY, tool_call("transfer_to_b", brief="yours"), PAY)
    run = kit.run(flow(team("desk", agents=[a, helper("b", tool(charge, name="refund", approval=True))])), {})
    run.approve()
    assert run.approvals()[0].subject["agents"] == ["b"]
    with pytest.raises(BuildError, match="Add approval=True"):
        tool(refund, covers=["b"])


def test_a_history_never_has_a_call_id_twice(kit):
    def numbered_from_zero(key):
        call = {"id": "call_0", "function": {"name": "look", "arguments": f'{{"key": {key}}}'}}
        return raw({"choices": [{"message": {"tool_calls": [call]}}]})

    kit.model(numbered_from_zero(1), numbered_from_zero(2), "done")
    assert kit.run(flow(helper("a", look)), {}).result() == "done"
    messages = kit.requests[-1].messages
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert len(set(asked)) == 2
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]


@pytest.mark.parametrize("depth", [1, 2])
def test_the_model_hears_what_a_failed_agent_had_already_done(kit, depth):
    clerk = helper("clerk", refund, look)
    inner = clerk if depth == 1 else helper("middle", clerk)
    kit.model(tool_call(inner.name), "Done.", node="boss")
    kit.model(tool_call("clerk"), http_error(400), node="middle")
    kit.model(tool_call("refund", order_id="A1", amount=5), tool_call("look", key=1), http_error(400), node="clerk")
    assert kit.run(flow(helper("boss", inner)), {}).result() == "Done."
    told = kit.requests[-1].messages[-1]["content"]
    assert told.startswith("Error: ")
    assert "it had called refund. Those calls took effect" in told


@pytest.mark.parametrize("returns_late", [False, True])
def test_an_approval_is_used_up_by_an_attempt_that_a_person_wrote_off(kit, returns_late):
    kit.model(PAY, tool_call("look", key=1), PAY, "done")
    run = kit.run(flow(helper("a", tool(refund, approval=True), look)), {})
    kit.client.run(run.id).approvals()[0].approve()
    finish(kit, claim_next(kit))  # The agent makes the call.
    lost = claim_next(kit)
    kit.report(lost, Crashed())
    kit.client.run(run.id).resolve("a.refund-1", happened=False)
    kit.report(claim_next(kit), Failed("closed", "Closed.", definite=True))
    if returns_late:
        finish(kit, lost)
    kit.drain()
    assert [one.path for one in run.approvals()] == ["a.refund-3.approval"]
