import random

import pytest
from pydantic import BaseModel

from ledgerflow import Budget, InvalidInput, Model, Price, Retry, Workflow, each, llm, use
from ledgerflow.testing import script


class Items(BaseModel):
    items: list[int]


@llm(model=Model("m", "http://127.0.0.1:9/v1", price=Price(input=1000, output=3000)))
def say(item: int) -> str:
    return f"Say {item}"


def over(node=say, **options):
    return Workflow("flow", input=Items, steps=[each("all", over="items", item="item", do=[node])], **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_writes_all_it_may_overspends_nothing(kit, seed):
    chance, used = random.Random(seed), []
    budget = Budget(tokens=chance.randint(300, 3000), cost=chance.uniform(0.5, 6))

    def greedy(request):
        used.append((chance.randint(1, 100), min(request.body["max_tokens"], chance.randint(200, 900))))
        return script.reply("ok", tokens=used[-1])

    kit.model(greedy)
    assert kit.run(over(budget=budget), {"items": list(range(16))}).reason == "model_budget_exhausted"
    assert 0 < sum(map(sum, used)) <= budget.tokens
    assert sum(read + 3 * written for read, written in used) / 1000 <= budget.cost


def test_failed_requests_count_and_a_sub_workflow_shares_the_budget(kit):
    kit.model(script.http_error(500), lambda request: "ok")
    run = kit.run(Workflow("outer", input=Items, steps=[over()], budget=Budget(requests=2)), {"items": [1, 2]})
    assert (run.reason, len(kit.requests)) == ("model_budget_exhausted", 2)
    with pytest.raises(InvalidInput, match="limits tokens"):
        run.retry(add_budget=Budget(tokens=5))
    run.retry(add_budget=Budget(requests=1))
    assert (run.result(), len(kit.requests)) == (["ok", "ok"], 3)


def test_a_cost_budget_needs_a_price(kit):
    run = kit.run(over(use(say, model="m"), budget=Budget(cost=1)), {"items": [1]})
    assert (run.reason, kit.requests) == ("model_price_unknown", [])


def test_a_reply_that_the_budget_cut_off_can_be_topped_up(kit):
    kit.model(script.truncated("ha"), "ok")
    run = kit.run(over(budget=Budget(tokens=300)), {"items": [1]})
    assert run.reason == "model_budget_exhausted"
    run.retry(add_budget=Budget(tokens=300))
    assert run.result() == ["ok"]


def clocked(kit, *first, tokens=None):
    times = []

    def noting(answer):
        return lambda request: times.append(kit.ledger.db.now()) or script.reply(answer, tokens=tokens)

    kit.model(*map(noting, (*first, "ok")))
    return times


def test_a_429_holds_every_call_back_and_uses_no_attempt(kit):
    times = clocked(kit, script.rate_limited(30))
    assert kit.run(over(use(say, retry=Retry(attempts=1))), {"items": [1, 2]}).result() == ["ok", "ok"]
    assert min(times[1:]) >= times[0] + 30


def test_429s_do_not_go_on_for_ever(kit):
    kit.model(lambda request: script.rate_limited(1))
    assert (kit.run(over(), {"items": [1]}).reason, len(kit.requests)) == ("model_rate_limited", 20)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 2000}])
def test_requests_are_paced(kit, limit):
    times = clocked(kit, tokens=(500, 500))
    run = kit.run(over(use(say, model=Model("m", **limit))), {"items": [1, 2, 3, 4, 5]})
    assert run.result() == ["ok"] * 5
    assert all(60 < third - first < 100 for first, third in zip(times, times[2:], strict=False))
    assert run.node("all[4]/say")["attempts"] == 1
