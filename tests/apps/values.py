"""A workflow whose values have validators."""

from decimal import Decimal

from pydantic import BaseModel

from ledgerflow import Approved, Workflow, approval, step
from tests.values.money import Cents


class Payment(BaseModel):
    amount: Cents
    rate: Decimal = Decimal(1)


@step
def proposal(amount: int, rate: Decimal) -> Payment:
    return Payment.model_construct(amount=amount, rate=rate)


@step
def pay(review: Approved[Payment]) -> str:
    return f"{review.value.amount} at {review.value.rate}"


payment = Workflow("payment", input=Payment, steps=[proposal, approval("review"), pay])


def unserved():
    return Workflow("unserved", input=Payment, steps=proposal)
