"""A workflow as a user writes it, with every block. It has to pass `mypy --strict`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from ledgerflow import (
    Approved,
    Context,
    Done,
    Err,
    Failure,
    History,
    Limit,
    NotDone,
    Ok,
    Rejected,
    Resource,
    Retry,
    Secret,
    Verdict,
    Workflow,
    action,
    approval,
    ask,
    back_to,
    each,
    escalate,
    finish,
    first,
    guard,
    job,
    loop,
    parallel,
    route,
    sleep,
    step,
    use,
    wait_for,
)


class Kind(Enum):
    EMPTY = "empty"
    GOODS = "goods"


@dataclass
class Line:
    price: int
    due: date | None = None


class Order(BaseModel):
    customer: Annotated[str, Secret]
    lines: list[Line]
    tags: set[str] = {"new", "web", "retail"}


class Note(BaseModel):
    text: str


def books() -> Iterator[dict[str, int]]:
    yield {}


def kind(lines: list[Line]) -> Kind:
    return Kind.GOODS if lines else Kind.EMPTY


@step(retry=Retry(attempts=2, backoff=timedelta(seconds=1)), check=lambda price: price > 0)
async def priced(line: Line) -> int:
    return line.price


@step
def total(
    prices: list[Ok[int] | Err], review: Rejected[int] | None = None
) -> Annotated[int, AfterValidator(lambda n: n)]:
    return sum(price.value for price in prices if price.ok) - (1 if review else 0)


def find_charge(ctx: Context, book: Annotated[dict[str, int], Resource(books)]) -> Verdict:
    return Done(book[ctx.idempotency_key]) if ctx.idempotency_key in book else NotDone


def refund(charge: int) -> None: ...


@action(reconcile=find_charge, compensate=refund)
def charge(review: Approved[int], ctx: Context, book: Annotated[dict[str, int], Resource(books)]) -> int:
    return book.setdefault(ctx.idempotency_key, review.value)


@step
def polish(text: str, polish: History[str]) -> str:
    return text + "!" * len(polish)


@step
def apologise(failure: Failure) -> str:
    return failure.message


@step
def receipt(charge: int, thanks: str, delivery: str | None = None) -> str:
    return f"{thanks} {charge} {delivery}"


note = Workflow("note", input=Note, steps=[loop("refine", do=[polish], until=lambda polish: polish.endswith("!"))])
label = job("label", submit=lambda: "id", poll=lambda job_id: "printed")

order = Workflow(
    "order",
    input=Order,
    limit=Limit(5, key="customer"),
    steps=[
        route("sort", on=kind, cases={Kind.EMPTY: [finish("nothing", output="No lines.")], Kind.GOODS: []}),
        each("prices", over="lines", item="line", do=[priced], on_error="collect"),
        total,
        approval("review", timeout=60, on_timeout=escalate("boss"), on_reject=back_to(total)),
        parallel(charge, [use(note, name="thanks", bind={"text": "customer"})]),
        guard("shipping", do=[label], fallback=[apologise, ask("advice", show="apologise")]),
        first("outcome", cases={"in": [wait_for("delivery", payload=str)], "late": [sleep("week", timedelta(days=7))]}),
        receipt,
    ],
)

called_directly: str = polish("a", [])
