"""ledgerflow's workflows: the module that its workers load."""

from typing import Any

from pydantic import BaseModel

from benchmarks import common, llm as work
from ledgerflow import Budget, Workflow, action, agent, each, llm, step, use, wait_for

State = dict[str, Any]
BUDGET = Budget(requests=10, tokens=1_000_000)


class Start(BaseModel):
    state: State


class Width(BaseModel):
    width: int


class Text(BaseModel):
    text: str


def chain(steps: int, sleep: int) -> Workflow:
    @step
    def add_one(state: State) -> State:
        return common.step(state, sleep)

    nodes = [use(add_one, name=f"s{i}", bind={"state": f"s{i - 1}" if i else "state"}) for i in range(steps)]
    return Workflow(f"chain_{steps}_{sleep}", input=Start, steps=[*nodes])


@step
def items(width: int) -> list[int]:
    return [0] * width


@step
def leaf(item: int) -> State:
    return common.step({"n": item})


@step
def total(leaves: list[State]) -> State:
    return {"n": sum(result["n"] for result in leaves)}


@step
def before(state: State) -> State:
    return common.step(state)


@step
def after(before: State) -> State:
    return common.step(before)


@llm(output=work.Minutes, model=work.MODEL)
def minutes(text: str) -> str:
    return work.minutes_prompt(text)


@llm(output=work.Tasks, model=work.MODEL)
def tasks(minutes: work.Minutes) -> str:
    return work.tasks_prompt(minutes.todos)


@action(idempotent=True)
def export(tasks: work.Tasks) -> State:
    return work.export(tasks.tasks)


@step
def parcels(order: int) -> int:
    """Counts an order's parcels."""
    return work.parcels(order)


@agent(tools=[parcels], output=work.Answer, max_turns=work.TURNS, model=work.MODEL)
def answer(text: str) -> str:
    return text


single, warm_up, long_chain, slow_chain = chain(1, 0), chain(3, 0), chain(10, 0), chain(3, 1)
leaves = each("leaves", over="items", item="item", do=[leaf], limit=common.GIVEN.get("each_limit", 16))
fanout = Workflow("fanout", input=Width, steps=[items, leaves, total])
parked = Workflow("parked", input=Start, steps=[before, wait_for("go", payload=str), after])
meeting = Workflow("meeting", input=Text, steps=[minutes, tasks, export], budget=BUDGET)
assistant = Workflow("agent", input=Text, steps=[answer], budget=BUDGET)
