"""Budgets that count across runs."""

import json
import random
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, SecretStr

from ledgerflow import Budget, BuildError, InvalidInput, NotFound, Workflow, agent, each, guard, llm, step, use
from ledgerflow.models.stores import budget_accounts
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.engine.outcomes import Crashed, Parked
from ledgerflow.testing import script
from tests.apps.spending import PRICED, answer, asking
from tests.orchestrator.test_operations import deploy
from tests.support.staging import claim_next

pytestmark = pytest.mark.usefixtures("noon")


def ok(request):
    return script.reply("ok", tokens=(10, 20))


def daily(requests=1, **options):
    return Budget(requests=requests, per="day", **options)


def used(kit, name=None):
    return {one["key"] or one["name"]: one["used"]["requests"] for one in kit.client.budgets(name)}


def test_over_it_a_run_waits_and_says_why_until_the_period_turns(kit):
    kit.model(ok)
    flow = asking(budget=daily(key="customer"))
    first, second, other = (kit.run(flow, {"customer": name}) for name in ("acme inc", "acme inc", "zeta"))
    assert [run.status() for run in (first, second, other)] == ["completed", "waiting", "completed"]
    state = second.state()
    assert (state["reason"], state["error"]["budget"]) == ("over_budget", "support.customer.day")
    assert "ledgerflow budget add support.customer.day --key='acme inc' --requests" in state["error"]["message"]
    assert state["nodes"][0]["due_at"].endswith("T00:00:00.000+00:00")
    assert [run.id for run in kit.client.select(reason="over_budget")] == [second.id]
    assert [(one["key"], one["waiting"]) for one in kit.client.budgets()] == [("acme inc", 1), ("zeta", 0)]
    kit.advance(11 * 3600)
    assert len(kit.requests) == 2
    kit.advance(3600)
    assert (second.result(), second.node("answer")["attempts"], used(kit)) == ("ok", 1, {"acme inc": 1})


def test_an_addition_lets_the_oldest_runs_go_on_and_lasts_for_one_period(kit):
    kit.model(ok)
    runs = [kit.run(asking(budget=daily(0, name="all"))) for _ in range(3)]
    (account,) = kit.client.add_budget("all", Budget(requests=2), by="ana")
    assert (account["allowed"], account["additions"][0]["by"]) == ({"requests": 2}, "ana")
    kit.drain()
    kit.advance(86400)
    assert [run.status() for run in runs] == ["completed", "completed", "waiting"]
    for error, match, name, more, key in [
        (NotFound, "'all'", "al", Budget(requests=1), None),
        (NotFound, "no key", "all", Budget(requests=1), "acme"),
        (InvalidInput, "does not limit cost", "all", Budget(cost=1), None),
        (InvalidInput, "as a Budget", "all", 5, None),
    ]:
        with pytest.raises(error, match=match):
            kit.client.add_budget(name, more, key=key)


def test_an_addition_that_races_with_the_refusal_still_wakes_the_run(kit):
    kit.model(ok)
    run = kit.start(asking(budget=daily(0, name="all")))
    claim = claim_next(kit)
    refusal = kit.execute(claim)
    kit.client.add_budget("all", Budget(requests=1))
    kit.report(claim, refusal)
    kit.drain()
    assert run.result() == "ok"


def test_a_list_is_debited_from_all_or_from_none(kit):
    kit.model(ok)
    company = daily(3, name="company")
    two = [answer, use(answer, name="again")]
    assert kit.run(asking("a", [Budget(requests=1), company], two)).reason == "model_budget_exhausted"
    assert kit.run(asking("b", [company, daily(name="small")], two)).reason == "over_budget"
    assert used(kit) == {"company": 2, "small": 1}
    assert kit.run(asking("c", company, [use(answer, budget=company)])).result() == "ok"
    assert (used(kit)["company"], len(kit.requests)) == (3, 3)


def test_a_sub_workflow_keeps_its_budget_and_its_key_inside_an_each(kit):
    class Customers(BaseModel):
        customers: list[str]

    kit.model(ok)
    inner = asking(budget=daily(key="customer"))
    kit.run(inner, {"customer": "a"})
    safe = guard("safe", do=[inner], fallback=[use(answer, name="never", bind={"text": "customer"})])
    outer = Workflow("outer", input=Customers, steps=[each("all", over="customers", item="customer", do=[safe])])
    run = kit.run(outer, {"customers": ["a", "b"]})
    assert (run.reason, run.state()["error"]["path"], used(kit)) == (
        "over_budget",
        "all[0]/support/answer",
        {"a": 1, "b": 1},
    )
    run.cancel()
    assert (run.status(), {one["waiting"] for one in kit.client.budgets()}) == ("cancelled", {0})


def test_an_agent_goes_on_in_the_middle_of_its_conversation(kit):
    @step
    def look() -> str:
        return "seen"

    @agent(tools=[look], model=PRICED)
    def helper() -> str:
        return "Look."

    kit.model(script.tool_call("look"), "Done.")
    run = kit.run(asking(budget=Budget(requests=1, per="hour"), steps=[helper]))
    assert run.reason == "over_budget"
    kit.advance(3600)
    assert (run.result(), [len(request.messages) for request in kit.requests]) == ("Done.", [1, 3])


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_writes_all_it_may_overspends_nothing(kit, seed):
    chance, usage = random.Random(seed), []
    budget = Budget(tokens=chance.randint(400, 1500), cost=chance.uniform(0.6, 3), per="day")

    def greedy(request):
        usage.append((chance.randint(1, 100), request.body["max_completion_tokens"]))
        return script.reply("ok", tokens=usage[-1])

    kit.model(greedy)
    assert [kit.run(asking(budget=budget)) for _ in range(14)][-1].reason == "over_budget"
    tokens, cost = sum(map(sum, usage)), sum(read + 3 * written for read, written in usage) / 1000
    assert 0 < tokens <= budget.tokens and cost <= budget.cost
    assert kit.client.budgets()[0]["used"] == {"requests": len(usage), "tokens": tokens, "cost": pytest.approx(cost)}


def test_a_reply_that_the_budget_cut_short_is_asked_for_again_when_there_is_room(kit):
    kit.model(lambda request: script.truncated("o") if request.body["max_completion_tokens"] < 100 else "whole")
    run = kit.run(asking(budget=Budget(tokens=240, per="day", name="all")))
    assert (run.reason, len(kit.requests)) == ("over_budget", 1)
    kit.client.add_budget("all", Budget(tokens=1000))
    kit.drain()
    assert run.result() == "whole"


def test_a_request_in_flight_makes_others_look_again_and_a_dead_workers_is_spent(kit):
    lease = Lease(kit.ledger.db.url, "worker")
    lease.renew()
    flow = asking(budget=Budget(tokens=300, per="day", name="all"))
    kit.start(flow)
    with kit.ledger.db.transaction() as conn:
        now = kit.ledger.db.now()
        id, end = budget_accounts.account_id("all", "day", None, now), budget_accounts.period_end("day", now)
        budget_accounts.lock(conn, budget_accounts.Terms(id, "all", "day", "", end, {"tokens": 300}))
        budget_accounts.reserve(conn, id, "theirs", lease.id, now + 600, {"requests": 1, "tokens": 250})
    claim = claim_next(kit)
    assert isinstance(kit.execute(claim), Parked)
    kit.report(claim, Crashed())
    lease.release()
    kit.drain()
    assert (kit.client.select(reason="over_budget").count(), kit.requests) == (1, [])


def test_failed_requests_count_but_use_no_tokens(kit):
    kit.model(script.http_error(500), ok)
    assert kit.run(asking(budget=Budget(cost=5, per="day"))).result() == "ok"
    assert kit.client.budgets()[0]["used"] == {"requests": 2, "tokens": 30, "cost": 0.07}
    assert kit.run(asking("free", Budget(cost=5, per="day"), [use(answer, model="m")])).reason == "model_price_unknown"


def test_a_deploy_with_a_larger_budget_lets_runs_go_on(kit):
    kit.model(ok)
    run = kit.run(asking(budget=daily(0)))
    deploy(kit, asking(budget=daily(1)))
    assert run.result() == "ok"


def test_a_secret_key_or_tenant_is_shown_only_as_a_hash(kit):
    class Keyed(BaseModel):
        token: SecretStr

    @llm(model=PRICED)
    def hello() -> str:
        return "Hello"

    kit.model(ok)
    flow = Workflow("flow", input=Keyed, steps=[hello], budget=daily(key="token", name="each"), tenant="token")
    kit.register(flow)
    assert "hunter2" not in json.dumps(kit.client.add_budget("each", Budget(requests=0), key="hunter2"))
    runs = [kit.run(flow, {"token": token}) for token in ("hunter2", "other", "hunter2")]
    shown = [kit.client.budgets(), kit.client.spend(by="tenant"), runs[2].record(), kit.client.ops.doctor()]
    assert runs[2].reason == "over_budget" and "hunter2" not in json.dumps(shown)
    for key in ("hunter2", shown[0][0]["key"]):
        (account,) = kit.client.add_budget("each", Budget(requests=1), key=key)
    assert account["allowed"] == {"requests": 3}


@pytest.mark.parametrize(
    ("per", "now", "end"),
    [
        ("hour", "2031-12-31T23:00", "2032-01-01T00:00"),
        ("day", "2032-02-28T23:59", "2032-02-29T00:00"),
        ("month", "2032-01-31T12:00", "2032-02-01T00:00"),
        ("month", "2031-02-01T00:00", "2031-03-01T00:00"),
    ],
)
def test_periods_follow_the_calendar(per, now, end):
    now, end = (datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in (now, end))
    assert budget_accounts.period_end(per, now) == end


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: Budget(cost=1, per="week"), "'hour', 'day' or 'month'"),
        (lambda: Budget(cost=1, key="customer"), "needs a period"),
        (lambda: Budget(per="day"), "needs requests="),
        (lambda: daily(name="a b"), "letters, digits"),
        (lambda: asking(budget=daily(key="custmer")), "customer"),
        (lambda: asking(budget=[daily(), 5]), "or a list"),
    ],
)
def test_a_bad_budget_names_the_remedy(make, match):
    with pytest.raises(BuildError, match=match):
        make()


def test_a_list_of_a_runs_own_budgets_is_the_lowest_of_each():
    listed = asking(budget=[Budget(requests=5), Budget(requests=2, tokens=900)])
    assert listed.graph.version == asking(budget=Budget(requests=2, tokens=900)).graph.version


def test_a_budget_can_be_added_to_before_its_first_request(kit):
    kit.model(ok)
    flow = asking(budget=[daily(0, name="all"), daily(0, name="each", key="customer")])
    kit.register(flow)
    assert used(kit) == {"all": 0}
    kit.client.add_budget("all", Budget(requests=5))
    (account,) = kit.client.add_budget("each", Budget(requests=1), key="zeta")
    assert (account["key"], account["allowed"]) == ("zeta", {"requests": 1})
    with pytest.raises(NotFound, match="has a key"):
        kit.client.add_budget("each", Budget(requests=1))
    assert [kit.run(flow, {"customer": "zeta"}).status() for _ in range(2)] == ["completed", "waiting"]


def test_a_field_that_was_left_out_counts_as_its_default(kit):
    kit.model(ok)
    flow = asking(budget=daily(key="customer"), tenant="customer", labels={"customer": "customer"})
    runs = [kit.run(flow, input) for input in ({}, {"customer": "acme"})]
    assert ([run.status() for run in runs], used(kit)) == (["completed", "waiting"], {"acme": 1})
    assert kit.client.select(tenant="acme", labels={"customer": "acme"}).count() == 2


def test_each_measure_that_a_workflow_limits_can_be_added_to_and_results_say_why_a_run_waits(kit):
    kit.model(ok)
    waiting = kit.run(asking("a", Budget(cost=0.01, per="day", name="company")))
    kit.run(asking("b", daily(50, name="company")))
    (result,) = kit.client.select(workflow="a").results()
    assert (result["reason"], result["error"]) == ("over_budget", waiting.state()["error"]["message"])
    (account,) = kit.client.add_budget("company", Budget(cost=5))
    assert list(account["allowed"].items()) == [("requests", 50), ("cost", 5.01)]
    kit.drain()
    assert waiting.result() == "ok"
