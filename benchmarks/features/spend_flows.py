"""One model request a run: with no shared budget, with one for each customer, and with one for all."""

from pydantic import BaseModel

from ledgerflow import Budget, Workflow, llm


class Question(BaseModel):
    customer: int


@llm(model="m", max_tokens=50)
def answer() -> str:
    return "Hello"


none = Workflow("none", input=Question, steps=[answer])
keyed = Workflow("keyed", input=Question, steps=[answer], budget=Budget(tokens=10**9, per="day", key="customer"))
shared = Workflow("shared", input=Question, steps=[answer], budget=Budget(tokens=10**9, per="day"))
ALL = (none, keyed, shared)
