"""The meeting workflow, and one with branches, a fan-out and a node that fails."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ledgerflow import Context, Fail, Workflow, each, route, step
from ledgerflow.demo.meeting import meeting

__all__ = ["meeting", "orders"]
os.chdir(os.environ.get("TEST_FOLDER", Path.cwd()))  # The meeting's export writes where the worker runs.


class Order(BaseModel):
    customer: str
    speed: Literal["express", "standard"]
    lines: list[int]


@step
def price(line: int) -> int:
    return line * 10


@step
def courier() -> str:
    return "courier"


@step
def post() -> str:
    return "post"


@step
def invoice(customer: str, prices: list[int], ctx: Context) -> int:
    """Add the prices up for the billing system."""
    if ctx.attempt == 1:
        raise Fail("billing_down", f"Billing did not answer for {customer}.")
    return sum(prices)


orders = Workflow(
    "orders",
    input=Order,
    steps=[
        each("prices", over="lines", item="line", do=[price]),
        route("shipping", on="speed", cases={"express": [courier], "standard": [post]}),
        invoice,
    ],
)
