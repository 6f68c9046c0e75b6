"""Workflows for the tests of pauses, spend and shared budgets."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from ledgerflow import Budget, Context, Model, Price, Workflow, each, llm, step

PRICED = Model("priced", price=Price(input=1000, output=3000))  # A token costs 0.001 to read and 0.003 to write.


class Question(BaseModel):
    customer: str = "acme"
    text: str = "Hello"


@llm(model=PRICED, max_tokens=100)
def answer(text: str) -> str:
    return text


def asking(name="support", budget=None, steps=(answer,), **options):
    return Workflow(name, input=Question, steps=list(steps), budget=budget, **options)


company = Budget(cost=12, per="month", name="company")
sales = asking("sales", [company, Budget(requests=25, per="month", key="customer", name="customer")], tenant="customer")
help_desk = asking("help_desk", company)


def _note(ctx):
    """Records that a step began, and keeps it running until the test makes the file `go`."""
    folder = Path(os.environ["TEST_FOLDER"])
    with (folder / "begun").open("a") as file:
        file.write(f"{ctx.run_id} {ctx.path}\n")
    while not (folder / "go").exists():
        time.sleep(0.01)


@step
def numbers() -> list[int]:
    return [1, 2, 3, 4]


@step
def one(ctx: Context) -> None:
    _note(ctx)


@step
def two(ctx: Context) -> None:
    _note(ctx)


chain = Workflow("chain", steps=[one, two])
fan = Workflow("fan", steps=[numbers, each("all", over="numbers", item="number", do=[one], limit=2), two])
