"""The workflows of growth.py."""

import time

from pydantic import BaseModel

from ledgerflow import History, Limit, Workflow, each, loop, step, wait_for


class Size(BaseModel):
    size: int = 0


@step
def echo(size: int) -> int:
    return size


@step
def numbers(size: int) -> list[int]:
    return list(range(size))


@step
def stamp() -> float:
    return time.time()


@step
def stamps(stamp: History[float]) -> int:
    return len(stamp)


@step
def last_stamps(stamp: History[float]) -> list[float]:
    return stamp


@step
def nap() -> None:
    time.sleep(0.2)


plain = Workflow("plain", input=Size, steps=[echo])
keyed = Workflow("keyed", input=Size, steps=[wait_for("go")], limit=Limit(1, key="size"))
drain = loop("drain", do=[wait_for("n", payload=int)], until=lambda n, size: n == size - 1, max_rounds=10**6)
mailbox = Workflow("mailbox", input=Size, steps=[wait_for("go"), drain])
rounds = loop("rounds", do=[stamp, stamps], until=lambda stamps, size: stamps >= size, max_rounds=10**6)
history = Workflow("history", input=Size, steps=[rounds, last_stamps])
items = each("items", over="numbers", do=[wait_for("go")], limit=100_000)
busy = Workflow("busy", input=Size, steps=[numbers, each("items", over="numbers", do=[nap], limit=100_000)])
wide = Workflow("wide", input=Size, steps=[numbers, items])
