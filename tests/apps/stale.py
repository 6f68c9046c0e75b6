"""Workflows that come back to a situation which looks like the one before."""

from pydantic import BaseModel

from ledgerflow import Context, Fail, Workflow, action, approval, each, guard, loop, sleep, step, use, wait_for
from tests.apps.service import book, unbook

charges: list[int] = []


class Refund(BaseModel):
    customer: str


class Refunds(BaseModel):
    customers: list[str]


@action
def charge(ctx: Context) -> str:
    charges.append(ctx.attempt)
    raise ConnectionError("The line dropped.")


@step
def enough(ctx: Context) -> bool:
    return ctx.path.endswith("@3")


@step
def confirm(ctx: Context) -> str:
    raise Fail("no_answer", f"Attempt {ctx.attempt} got no answer.")


@step
def draft(customer: str) -> str:
    return f"Refund {customer} in full."


@action
def notify() -> str:
    return "sent"


@action(idempotent=True, compensate=unbook)
def transfer() -> str:
    raise ConnectionError("The line dropped.")


unguarded = Workflow("unguarded", steps=[transfer])
guarded = Workflow("guarded", steps=[guard("safely", do=[transfer], fallback=[notify])])
undone = Workflow("undone", steps=[Workflow("inner", steps=[book, confirm], rollback="auto")])
nap = Workflow("nap", steps=[sleep("pause", 60)])
payment = Workflow("payment", steps=[charge])
rounds = Workflow("rounds", steps=[loop("offers", do=[wait_for("offer", payload=str), enough], until="enough")])
booking = Workflow("booking", steps=[book, confirm])
refund = Workflow("refund", input=Refund, steps=[draft, approval("check", of="draft", timeout=7200)])
refunds = Workflow(
    "refunds",
    input=Refunds,
    steps=[each("all", over="customers", item="customer", do=[draft, approval("check", of="draft")])],
)
urgent = Workflow("urgent", input=Refund, steps=[draft, approval("check", of="draft", timeout=600)])
delivery = Workflow(
    "delivery", input=Refund, steps=[draft, book, wait_for("go", payload=str), use(notify, harmless=True)]
)
