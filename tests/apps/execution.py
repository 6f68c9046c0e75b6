"""Nodes that are bad neighbours, and those that must not suffer from them."""

import asyncio
import contextvars
import ctypes
import decimal
import os
from typing import Annotated

from pydantic import BaseModel

from ledgerflow import Done, NotDone, Resource, Workflow, action, llm, step
from tests.support.journal import Journal

journal = Journal()
tenant = contextvars.ContextVar("tenant", default="nobody")
tenant.set("imported")
decimal.getcontext().prec = 5
if os.environ.get("IMPORTS_ONCE"):  # As an app that binds a port does.
    open(os.path.join(os.environ["TEST_FOLDER"], "imported"), "x").close()


class Tagged(BaseModel):
    tag: str = ""
    seconds: int = 0


def look_and_soil():
    seen = [tenant.get(), decimal.getcontext().prec]
    tenant.set("acme")
    decimal.getcontext().prec = 3
    return seen


@step
def first() -> list:
    return look_and_soil()


@step
async def second(first: list) -> list:
    return first + look_and_soil()


@step
def third(second: list) -> list:
    return second + look_and_soil()


async def pool():
    yield asyncio.get_running_loop()
    journal.add("closed", os.getpid())


@step
async def where(opened_on: Annotated[object, Resource(pool, shared=True)]) -> int:
    assert opened_on is asyncio.get_running_loop()
    return os.getpid()


@step
async def blocks(tag: str) -> int:
    journal.hold(tag)
    return os.getpid()


@step(timeout=1)
async def never_returns() -> None:
    journal.hold("never")


@llm(output=str)
def greet() -> str:
    return "Say hello."


def call_the_bank():
    journal.hold("bank")
    journal.add("paid")


def find_payment():
    journal.add("looked")
    return Done("found") if journal.read("paid") else NotDone


@action(reconcile=find_payment, timeout=0.5)
async def pay_in_thread() -> str:
    await asyncio.to_thread(call_the_bank)
    return "returned"


@action
def pay(tag: str) -> str:
    journal.hold(tag)
    return "paid"


@step
def hog(tag: str, seconds: int) -> None:
    journal.add(f"{tag}-hog")
    ctypes.PyDLL(None).sleep(seconds)  # Keeps the GIL, as a bad regular expression does.


contexts = Workflow("contexts", steps=[first, second, third])
flows = [
    Workflow(node.name, input=Tagged, steps=[node])
    for node in (where, blocks, never_returns, greet, pay_in_thread, pay, hog)
]
