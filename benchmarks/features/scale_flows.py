"""The workflows of scale.py and interfaces.py."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from ledgerflow import Context, Workflow, action, approval, each, job, loop, step, use, wait_for


class Size(BaseModel):
    size: int


class Document(BaseModel):
    text: str
    rows: list[dict[str, str]] = []


def record(name: str, line: str) -> None:
    """Kept outside the ledger, so that the ledger is not its own witness."""
    with Path(os.environ["BENCH_RECORDS"], name).open("a") as file:
        file.write(line + "\n")


@step
def numbers(size: int) -> list[int]:
    return list(range(size))


@step
def double(item: int) -> int:
    return 2 * item


@step
def count(count: int = 0) -> int:
    return count + 1


@step
def echo(size: int) -> int:
    return size


def submit(ctx: Context) -> float:
    record("submissions", ctx.run_id)
    return time.time()


def poll(job_id: float, size: int) -> int | None:
    record("polls", "")
    return size if time.time() > job_id + 5 else None


@step(timeout=3600)
def hold(ctx: Context) -> None:
    record("held", "")
    while not ctx.cancelled:
        time.sleep(0.2)


@step
def split(rows: list[dict[str, str]], text: str) -> list[dict[str, str]]:
    return rows


@step
def measure(item: dict[str, str]) -> int:
    return len(item["title"])


def unpublish(publish: int) -> None:
    pass


@action(idempotent=True, compensate=unpublish)
def publish(sizes: list[int]) -> int:
    return sum(sizes)


wide = Workflow("wide", input=Size, steps=[numbers, each("doubles", over="numbers", do=[double])])
rounds = loop("rounds", do=[count], until=lambda count, size: count >= size, max_rounds=10**6)
long = Workflow("long", input=Size, steps=[rounds])
chain = Workflow("chain", input=Size, steps=[use(echo, name=f"s{i}") for i in range(10)])
remote = Workflow("remote", input=Size, steps=[job("build", submit=submit, poll=poll, every=2)])
patient = Workflow("patient", input=Size, steps=[approval("review", of="size", timeout=86400)])
hasty = Workflow("hasty", input=Size, steps=[approval("review", of="size", timeout=20)])
busy = Workflow("busy", steps=[hold])
review = Workflow(
    "review",
    input=Document,
    steps=[split, each("sizes", over="split", do=[measure]), approval("check", of="split"), wait_for("go"), publish],
)
