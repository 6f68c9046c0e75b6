"""Requests as a finance clerk gets them."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, SecretStr

from ledgerflow import Approved, Rejected, Workflow, approval, ask, back_to, step


class Ticket(BaseModel):
    customer: str
    text: str
    card: SecretStr


class Case(BaseModel):
    ticket: Ticket


class Line(BaseModel):
    item: str
    price: Decimal


class Order(BaseModel):
    number: int
    delivered: date
    lines: list[Line]


class Refund(BaseModel):
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]
    method: Literal["card", "voucher"]
    reason: str


@step
def order() -> Order:
    lines = [Line(item="Standing desk", price=Decimal("1480.00")), Line(item="Lamp", price=Decimal("59.90"))]
    return Order(number=20417, delivered=date(2031, 3, 4), lines=lines)


@step
def proposal(review: Rejected[Refund] | None = None) -> Refund:
    if review:
        return Refund(amount=Decimal("1480.00"), method="card", reason="The desk arrived with a cracked top.")
    return Refund(amount=Decimal("1539.90"), method="card", reason="The order arrived with a cracked top.")


@step
def pay(review: Approved[Refund]) -> str:
    return f"{review.value.amount}: {review.value.reason} ({review.comment})"


def refunds(name="refunds", **options):
    review = approval(
        "review",
        show=["ticket", "order"],
        description="Check the refund against the ticket and the order.",
        **{"on_reject": back_to("proposal", max_rounds=2), "timeout": timedelta(days=2), **options},
    )
    return Workflow(name, input=Case, steps=[order, proposal, review, pay])


def case(customer="Lena Fischer"):
    text = "My desk came yesterday with a long crack across the top. The lamp is fine. I would like my money back."
    return {"ticket": {"customer": customer, "text": text, "card": "4111-2222"}}


lookup = Workflow("lookup", input=Case, steps=[ask("account", output=int, show=["ticket"])])


class Invoice(BaseModel):
    supplier: str
    amount: Annotated[Decimal, Field(gt=0, decimal_places=3, max_digits=9)]
    copies: Annotated[int, Field(ge=1, le=5000)] = 1
    due: Annotated[date, Field(ge=date(2030, 1, 1))] | None = None
    received: AwareDatetime | None = None
    opens: time | None = None
    terms: timedelta | None = None
    password: SecretStr | None = None
    tags: list[str] = []


@step
def booked(amount: Decimal, received: datetime | None) -> str:
    return f"{amount} at {received}"


invoices = Workflow("invoices", input=Invoice, steps=[booked])
