"""The workflows of the frozen ledger. Release 0.1.0 ran this very file, so its graphs must not be edited."""

import os
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Base64Bytes, BaseModel, Field, SecretStr, field_serializer, field_validator

from ledgerflow import (
    Approved,
    Artifact,
    Budget,
    Cancelled,
    Context,
    Done,
    Err,
    Fail,
    Failure,
    History,
    Limit,
    NotDone,
    Ok,
    Rejected,
    Retry,
    Schedule,
    Secret,
    Verdict,
    Workflow,
    action,
    agent,
    approval,
    ask,
    back_to,
    each,
    escalate,
    finish,
    first,
    guard,
    job,
    llm,
    loop,
    parallel,
    route,
    sleep,
    step,
    team,
    tool,
    use,
    wait_for,
)
from ledgerflow.testing.script import tool_call

HOUR, MONTH = timedelta(hours=1), timedelta(days=30)
BEFORE_UPGRADE = "TEST_FOLDER" not in os.environ  # Some remote services are down until the upgrade.


def effect(ctx: Context) -> None:
    """Note a write to the outside, so that the test sees which ones happen after the upgrade."""
    if not BEFORE_UPGRADE:
        with Path(os.environ["TEST_FOLDER"], "effects").open("a") as file:
            file.write(f"{ctx.run_id} {ctx.path} {ctx.idempotency_key}\n")


class Order(BaseModel):
    n: int = 3


def flow(name, *steps, input=Order, **options):
    workflows.append(Workflow(name, input=input, steps=steps, **options))
    return workflows[-1]


workflows: list[Workflow] = []


# Steps and actions


@step
def double(n: int) -> int:
    return 2 * n


def refund(charge: int, ctx: Context) -> int:
    effect(ctx)
    return -charge


@action(compensate=refund)
def charge(double: int, ctx: Context) -> int:
    effect(ctx)
    return double + 1


@step
def receipt(charge: int) -> str:
    return f"charged {charge}"


@action(idempotent=True, retry=Retry(attempts=3, backoff=60))
def notify(n: int, ctx: Context) -> str:
    if BEFORE_UPGRADE:
        raise ConnectionError(f"The mail server is down for {ctx.idempotency_key}")
    effect(ctx)
    return f"notified at attempt {ctx.attempt}"


@step
def stock(n: int) -> int:
    if BEFORE_UPGRADE:
        raise Fail("no_stock", "The warehouse is closed.")
    return n


@action
def wire(ctx: Context) -> str:
    if BEFORE_UPGRADE:
        raise ConnectionError("The reply was lost.")
    effect(ctx)
    return "wired"


def find_transfer(n: int) -> Verdict:
    if BEFORE_UPGRADE:
        raise ConnectionError("The bank is down.")
    return Done("found") if n else NotDone


@action(reconcile=find_transfer, retry=Retry(backoff=60))
def transfer(ctx: Context) -> str:
    if BEFORE_UPGRADE:
        raise ConnectionError("The reply was lost.")
    effect(ctx)
    return "transferred"


@action(compensate=lambda reserve, ctx: effect(ctx))
def reserve(n: int, ctx: Context) -> int:
    effect(ctx)
    return n


@step
def report(ctx: Context) -> Artifact:
    return ctx.artifacts.put("report.txt", "Quarterly figures")


@step
def read(report: Artifact, ctx: Context) -> str:
    return ctx.artifacts.text(report)


go = wait_for("go", payload=int)
sale = flow("sale", double, charge, receipt)
flow("mail", notify)
flow("stocked", double, charge, stock)
flow("undone", reserve, double, charge, stock, rollback="auto")
flow("wiring", wire)
flow("transferring", transfer)
flow("filing", report, go, read)
flow("one_at_a_time", go, limit=Limit(1, key="n"), tenant="n")
flow("limited_step", use(double, limit=Limit(1, name="crm")))
yearly = Schedule("yearly", flow("scheduled", double), cron="0 0 1 1 *", input={"n": 21})

# Waits and jobs

flow("napping", sleep("nap", HOUR), double)
flow("signalled", double, go)
flow("impatient", wait_for("go", payload=int, timeout=HOUR))
flow("racing", first("race", cases={"paid": [go], "late": [sleep("term", MONTH), finish("overdue", output=0)]}))


def submit(ctx: Context) -> str:
    effect(ctx)
    return "job-1"


def poll(job_id: str, n: int) -> str | None:
    if BEFORE_UPGRADE:
        return None
    if not n:
        raise Cancelled
    return f"{job_id} built"


flow("building", job("build", submit=submit, poll=poll, cancel=lambda job_id, ctx: effect(ctx), every=1, backoff=60))

# People


@step
def offer(n: int, review: Rejected[int] | None = None) -> int:
    return review.value - 1 if review else n


@action
def pay(review: Approved[int], ctx: Context) -> str:
    effect(ctx)
    return f"paid {review.value} for {'+'.join(review.approvers)}"


@step
def lapse(review: Rejected[int]) -> str:
    return review.decision


two_of_finance = {"approvers": ["group:finance"], "required": 2, "timeout": MONTH, "remind_every": HOUR}
flow("voting", offer, approval("review", on_reject=back_to("offer"), **two_of_finance), pay)
flow("escalating", approval("review", of="n", approvers=["ana"], timeout=1, on_timeout=escalate("lee")), pay)
flow("lapsing", approval("review", of="n", when=lambda n: n > 1, timeout=HOUR, on_timeout=[lapse]), pay)
flow("asking", double, ask("account", output=int, show="double"))

# Blocks


@action(idempotent=True)
def ship(item: int, ctx: Context) -> int:
    if item == 1:
        raise Fail("lost", "The parcel is lost.")
    effect(ctx)
    return item * 10


@step
def shipped(parcels: list[Ok[int] | Err]) -> list[int | str]:
    return [one.value if isinstance(one, Ok) else one.code for one in parcels]


@step
def draft(draft: History[int], go: int) -> int:
    return sum(draft) + go


@step
def excuse(failure: Failure, go: int) -> str:
    return f"{failure.code} {go}"


@action(idempotent=True)
def tidy(ctx: Context) -> None:
    effect(ctx)


numbers = lambda n: list(range(n))  # noqa: E731
flow("fanning", each("parcels", over=numbers, do=[ship], limit=2, on_error="collect"), shipped)
flow("reviewing", each("items", over=numbers, do=[approval("review", of="item"), pay]))
flow("branching", parallel([double, charge], go, stock, name="all"))
flow("looping", loop("drafts", do=[go, draft], until=lambda draft: draft > 5))
flow("routing", route("size", on=lambda n: n > 1, cases={True: [go], False: [double]}))
flow("guarding", guard("safe", do=[stock], fallback=[go, excuse], always=[tidy]))
flow("nesting", use(sale, name="inner"), go)

# Models


def model(request):
    """The scripted model. It answers from the conversation alone, so a lost or repeated message shows."""
    results = [message["content"] for message in request.messages if message["role"] == "tool"]
    if "transfer_to_clerk" in request.tools:
        return tool_call("transfer_to_clerk", brief="Refund order 7.")
    if "look_up" not in request.tools:
        return f"{sum(message['role'] == 'user' for message in request.messages)} asked"
    if not any("order 7" in result and "broken" in result for result in results):
        return tool_call("look_up", order=7)
    if not any("credited" in result for result in results):
        return tool_call("credit", amount="12.50")
    return f"Done after {len(results)} calls"


@step
def look_up(order: int) -> str:
    """Find an order."""
    return f"order {order} came broken"


@action
def credit(amount: Decimal, ctx: Context) -> str:
    """Credit the customer."""
    effect(ctx)
    return f"credited {amount}"


@agent(tools=[look_up, tool(credit, approval=True, valid_for=MONTH)])
def clerk() -> str:
    return "Put order 7 right."


@agent(tools=[look_up])
def desk() -> str:
    return "Order 7 came broken."


@agent(tools=[], conversation="chat")
def chat(go: int) -> str:
    return f"Message {go}"


@llm(output=str)
def summary() -> str:
    return "Sum it up."


flow("helping", clerk, budget=Budget(requests=10, tokens=100_000))
flow("teaming", team("support", agents=[desk, clerk], start=desk))
flow("chatting", loop("turns", do=[go, chat], until=lambda go: go == 0))
flow("spending", summary, go, use(summary, name="again"), budget=Budget(requests=1))
flow("summing", summary, budget=Budget(requests=3, tokens=100_000))

# Values


@dataclass
class Address:
    city: str
    floor: int = 0


class Person(BaseModel):
    kind: Literal["person"] = "person"
    name: str


class Company(BaseModel):
    kind: Literal["company"] = "company"
    number: int


class Invoice(BaseModel):
    total: Decimal = Field(alias="Total")
    card: SecretStr
    pin: Annotated[str, Secret]
    scan: Base64Bytes
    due: date
    sent: datetime
    address: Address
    payer: Person | Company
    reference: int | str
    tags: set[str]

    @field_serializer("due")
    def _as_timestamp(self, due: date) -> str:
        return f"{due}T00:00:00"


class Fee(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _from_dollars(cls, dollars: int) -> int:
        if dollars < 0:
            raise ValueError("must not be negative")
        return dollars * 100


INVOICE = {
    "Total": "19.990",
    "card": "4111-secret-card",
    "pin": "secret-pin",
    "scan": "c2Nhbg==",
    "due": "2031-12-24",
    "sent": "2031-12-01T09:00:00+01:00",
    "address": {"city": "Zürich"},
    "payer": {"kind": "company", "number": 7},
    "reference": "42",
    "tags": ["a"],
}


class Filed(BaseModel):
    invoice: Invoice = Field(alias="Invoice")


@step
def copy(invoice: Invoice) -> Invoice:
    return invoice


@step
def intact(invoice: Invoice, copy: Invoice, review: Approved[Invoice]) -> list[bool]:
    return [one == Invoice(**INVOICE) for one in (invoice, copy, review.value)]


@step
def fee() -> Fee:
    return Fee(cents=5)


@step
def cents_paid(review: Approved[Fee]) -> int:
    return review.value.cents


@step
def cents_given(cents: int) -> int:
    return cents


@step
def cents_sent(tip: Fee) -> int:
    return tip.cents


flow("invoicing", copy, approval("review"), intact, input=Filed)
flow("copying", copy, input=Filed)
flow("fees", fee, approval("review"), cents_paid)
flow("fee_input", go, cents_given, input=Fee)
flow("tipping", go, wait_for("tip", payload=Fee), cents_sent)
