"""The meeting workflow, and two that have the other shapes and need the other controls."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, SecretStr

from ledgerflow import Context, Fail, Workflow, action, ask, each, guard, loop, parallel, route, step, wait_for
from ledgerflow.demo.meeting import meeting

__all__ = ["meeting", "orders", "trip"]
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


class Traveller(BaseModel):
    name: str
    account: int


class Trip(BaseModel):
    traveller: Traveller
    companion: Traveller | None = None
    stops: list[str]
    pin: SecretStr
    insured: bool = True


@step
def plan(ctx: Context) -> bool:
    return ctx.path.endswith("@2")


@step
def quote() -> int:
    raise Fail("no_quote", "Nobody gave a quote.")


def refund(book: str) -> None:
    Path(f"refunded-{book}").touch()


@action(compensate=refund)
def book() -> str:
    raise ConnectionResetError("The line went dead.")


trip = Workflow(
    "trip",
    input=Trip,
    steps=[
        loop("planning", do=[plan], until="plan"),
        parallel(
            guard("pricing", do=[quote], fallback=[ask("budget", output=int, show=["stops"])]),
            wait_for("visa", payload=str),
        ),
        book,
    ],
)
