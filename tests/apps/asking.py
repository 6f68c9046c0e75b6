import os
from pathlib import Path

from pydantic import BaseModel

from ledgerflow import Budget, Model, Workflow, action, agent, each, llm, use


class Queries(BaseModel):
    queries: list[str]


@llm(model="m")
def answer(query: str) -> str:
    return query


def over(node, limit):
    return [each("all", over="queries", item="query", do=[node], limit=limit, on_error="collect")]


capped = Workflow("capped", input=Queries, steps=over(answer, 1000), budget=Budget(requests=100))
paced = Workflow("paced", input=Queries, steps=over(use(answer, model=Model("p", requests_per_minute=3600)), 200))
crowded = Workflow("crowded", input=Queries, steps=over(answer, 20), budget=Budget(tokens=9000))
narrow = Workflow("narrow", input=Queries, steps=over(use(answer, model=Model("n", in_flight=2)), 20))


@action
def write(line: int) -> str:
    with Path(os.environ["TEST_FOLDER"], "written").open("a") as file:
        file.write(f"{line}\n")
    return "ok"


@agent(tools=[write], model="m")
def writer() -> str:
    return "Write three lines."


writing = Workflow("writing", steps=[writer])
