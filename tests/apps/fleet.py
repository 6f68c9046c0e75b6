"""Two releases of two workflows: $RELEASE 2 changes `compatible` harmlessly, and puts an approval into `breaking`."""

import os

from pydantic import BaseModel

from ledgerflow import Fail, Schedule, Workflow, approval, step, wait_for

NEW = os.environ.get("RELEASE") == "2"


class Order(BaseModel):
    text: str = "tick"


@step
def first(text: str) -> str:
    if text == "bad-payload":
        raise Fail("no_good", text)
    return text


@step
def added(first: str) -> str:
    return first.upper()


compatible = Workflow("compatible", input=Order, steps=[first, wait_for("go"), *[added] * NEW])
breaking = Workflow("breaking", input=Order, steps=[first, *[approval("check")] * NEW, wait_for("go")])
plain = Workflow("plain", input=Order, steps=[first])
ticks = [] if NEW else [Schedule("often", plain, cron="* * * * * *")]
