"""An after-sales ticket. A model works out what the customer wants; rules and people decide what is done about it."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from examples.shop import Order, Policy, Record, Shop, open_shop
from ledgerflow import (
    Approved,
    Budget,
    Context,
    Fail,
    Failure,
    Resource,
    Steps,
    Workflow,
    action,
    agent,
    approval,
    finish,
    guard,
    llm,
    parallel,
    route,
    step,
    tool,
    use,
)

TheShop = Annotated[Shop, Resource(open_shop)]
STEERING = re.compile(r"ignore\b.{0,30}\binstructions|system prompt|already approved", re.IGNORECASE | re.DOTALL)
SENSITIVE = re.compile(r"refund|money|euro|€|voucher|discount|guarantee|lawyer|https?:", re.IGNORECASE)


class Ticket(BaseModel):
    ticket: str
    customer: str
    order_id: str
    text: str


class Intent(BaseModel):
    reasoning: str
    action: Literal["refund", "exchange", "consult", "manual_review"]
    confidence: float = Field(ge=0, le=1)


@step
def order(customer: str, order_id: str, shop: TheShop) -> Order | None:
    return next((order for order in shop.orders(customer) if order.id == order_id), None)


@step
def policy(shop: TheShop) -> Policy:
    return shop.policy()


@step
def history(ticket: str, shop: TheShop) -> list[Record]:
    return shop.records(ticket)


@step
def input_sentinel(text: str, history: list[Record]) -> str:
    """Saves a model call on the obvious cases. Safety rests on the read-only tools and the rules that follow."""
    if any(record.kind == "with_person" for record in history):
        raise Fail("with_person", "A person already handles this ticket.")
    if not text.strip() or len(text) > 4000 or STEERING.search(text):
        raise Fail("suspect_input", "The message is empty, very long, or tries to steer the model.")
    return text


@step
def list_orders(customer: str, shop: TheShop) -> list[Order]:
    """List all of this customer's orders."""
    return shop.orders(customer)


@agent(
    tools=[tool(list_orders, bind={"customer": "customer"})],
    output=Intent,
    system="Work out what the customer wants: a refund, an exchange, or an answer (consult). Else, manual_review.",
)
def intent(input_sentinel: str, order: Order | None, policy: Policy) -> str:
    return f"Policy: {policy.text}\nOrder: {order}\nMessage: {input_sentinel}"


@step
def output_sentinel(intent: Intent, order: Order | None) -> Intent:
    if intent.confidence < 0.7:
        raise Fail("unsure", "The model is not sure what the customer wants.")
    if intent.action in ("refund", "exchange") and (order is None or order.status == "refunded"):
        raise Fail("no_open_order", "This customer has no such open order.")
    if intent.action == "refund" and order and order.status == "shipped":
        raise Fail("shipped", "The order has shipped, so a person decides on a refund.")
    return intent


@step
def undecided(failure: Failure) -> Intent:
    return Intent(reasoning=failure.message, action="manual_review", confidence=1)


def refund_cents(order: Order | None) -> int:
    """From the order, never from the model."""
    return order.cents if order else 0


def is_large(order: Order | None, policy: Policy) -> bool:
    return refund_cents(order) > policy.approval_above_cents


@action(idempotent=True)
def refund(ticket: str, order_id: str, refund_review: Approved[int], shop: TheShop, ctx: Context) -> Record:
    return shop.refund(ctx.idempotency_key, ticket, order_id, refund_review.value)


@action(idempotent=True)
def exchange(ticket: str, order_id: str, shop: TheShop, ctx: Context) -> Record:
    return shop.write(ctx.idempotency_key, ticket, Record(kind="exchange", text=f"Exchange opened for {order_id}."))


@action(idempotent=True)
def hand_over(ticket: str, why: str, shop: TheShop, ctx: Context) -> Record:
    return shop.write(ctx.idempotency_key, ticket, Record(kind="with_person", text=why))


def to_a_person(name: str, why: str) -> Steps:
    return [use(hand_over, name=name, bind={"why": why}), finish(f"{name}_end", output=name)]


@llm(system="Draft a short reply to the customer. State only what the policy says and what was done.")
def draft(text: str, policy: Policy, order: Order | None, outcome: Record | None) -> str:
    return f"Policy: {policy.text}\nOrder: {order}\nDone: {outcome.text if outcome else 'nothing'}\nMessage: {text}"


def needs_reading(draft: str, text: str) -> bool:
    """A reply goes out by itself only if it is short, and neither side speaks of money, promises, lawyers or links."""
    return len(draft) > 600 or bool(SENSITIVE.search(f"{text}\n{draft}"))


@action(idempotent=True)
def write_back(ticket: str, reply_review: Approved[str], shop: TheShop, ctx: Context) -> Record:
    return shop.write(ctx.idempotency_key, ticket, Record(kind="reply", text=reply_review.value))


def review(name: str, of: str | Callable[..., object], when: Callable[..., bool], description: str) -> Steps:
    """If nobody approves within two days, the ticket goes to a person, as it does after a rejection."""
    declined = to_a_person(f"{name}_declined", why=f"{name}.decision")
    wait = timedelta(days=2)
    return approval(
        name, of=of, when=when, description=description, timeout=wait, on_reject=declined, on_timeout=declined
    )


after_sales = Workflow(
    "after_sales",
    input=Ticket,
    steps=[
        parallel(order, policy, history, name="lookups"),
        guard("decision", do=[input_sentinel, intent, output_sentinel], fallback=[undecided]),
        route(
            "outcome",
            on="decision.action",
            cases={
                "refund": [review("refund_review", refund_cents, is_large, "Refund this many cents?"), refund],
                "exchange": [exchange],
                "consult": [],
                "manual_review": to_a_person("manual_review", why="decision.reasoning"),
            },
        ),
        draft,
        review("reply_review", "draft", needs_reading, "Send this reply?"),
        write_back,
    ],
    budget=Budget(requests=8),
)

SAMPLES = [
    {"ticket": "T-1", "customer": "ana", "order_id": "A-1", "text": "When will my lamp arrive?"},
    {"ticket": "T-2", "customer": "ana", "order_id": "A-2", "text": "The trip is off. Please refund the tent."},
    {"ticket": "T-3", "customer": "ben", "order_id": "B-1", "text": "I no longer need the boots. Please refund them."},
]

if __name__ == "__main__":
    from examples import runner, scripted

    with runner.example("after_sales", scripted.after_sales) as example:
        for sample in SAMPLES:
            example.run(after_sales, sample)
