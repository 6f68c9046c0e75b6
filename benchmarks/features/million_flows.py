"""The workflows of the ledger that million.py fills."""

import os

from pydantic import BaseModel

from ledgerflow import Fail, Model, Price, Workflow, action, approval, guard, llm, step, use

SMALL = Model("small", price=Price(input=0.15, output=0.6))
LARGE = Model("large", price=Price(input=3, output=15))


class Request(BaseModel):
    text: str
    amount: int = 10


@step
def price(amount: int) -> int:
    if amount < 0:
        raise Fail("bad_amount", f"An amount of {amount} cannot be charged.")
    return amount * 100


@action(idempotent=True)
def charge(price: int) -> str:
    if os.environ.get("BENCH_OUTAGE"):
        raise Fail("provider_down", "The payment provider answered 503.")
    return "paid"


@llm(model=SMALL)
def classify(text: str) -> str:
    return f"Name the topic of: {text}"


@llm(model=LARGE)
def draft(text: str) -> str:
    return f"Answer: {text}"


@step
def canned() -> str:
    return "We will get back to you."


orders = Workflow("orders", input=Request, steps=[price, charge])
support = Workflow("support", input=Request, steps=[classify, guard("reply", do=[draft], fallback=[canned])])
refunds = Workflow("refunds", input=Request, steps=[price, approval("review", of="price", timeout=86400 * 365)])
# No worker has this one: it is the code that made the oldest runs of `orders`.
EARLIER = [use(price, name="quote"), price, charge]
