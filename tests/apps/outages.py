"""A payment and a sum that stay under way until the test opens their gate."""

from pydantic import BaseModel

from ledgerflow import Workflow, action, parallel, step, use
from tests.support.journal import Journal

journal = Journal()


class Case(BaseModel):
    gate: str = ""


@action
def pay(gate: str) -> str:
    journal.hold(gate)
    return "paid"


@step
def add(gate: str) -> str:
    journal.hold(gate)
    return "added"


@step
def ping() -> str:
    return "pong"


payment = Workflow("payment", input=Case, steps=[pay])
total = Workflow("total", input=Case, steps=[add])
quick = Workflow("quick", steps=[ping])
wide = Workflow("wide", steps=[parallel(*(use(ping, name=f"ping{index}") for index in range(16)))])
