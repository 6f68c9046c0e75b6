from pydantic import BaseModel

from ledgerflow import Budget, Model, Workflow, each, llm, use


class Queries(BaseModel):
    queries: list[str]


@llm(model="m")
def answer(query: str) -> str:
    return query


def over(node, limit):
    return [each("all", over="queries", item="query", do=[node], limit=limit, on_error="collect")]


capped = Workflow("capped", input=Queries, steps=over(answer, 1000), budget=Budget(requests=100))
paced = Workflow("paced", input=Queries, steps=over(use(answer, model=Model("p", requests_per_minute=3600)), 200))
