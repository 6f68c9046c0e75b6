"""Two workflows whose runs hold every kind of data, and can take every control."""

from typing import Literal

from pydantic import BaseModel

from ledgerflow import (
    Artifact,
    Budget,
    Context,
    Fail,
    Workflow,
    action,
    approval,
    ask,
    each,
    job,
    llm,
    parallel,
    route,
    step,
    wait_for,
)

BUDGET = Budget(requests=100_000, per="month", name="company")


class Order(BaseModel):
    customer: str | int = "acme"
    private: str = "private"
    shown: str = "shown"
    """Only this goes to the group `legal`."""
    then: Literal["waits", "fails", "ends"] = "waits"
    numbers: list[int] = [1]


@step
def invoice(shown: str, ctx: Context) -> Artifact:
    return ctx.artifacts.put(f"{shown}.txt", shown)


@step
def ledger(private: str, ctx: Context) -> Artifact:
    return ctx.artifacts.put(f"{private}.txt", private)


@llm
def summary(private: str) -> str:
    return f"Summarize {private}."


@step
def count(number: int) -> int:
    return number


@action(compensate=lambda: None)
def book(private: str) -> str:
    return private


@action
def pay(private: str) -> str:
    raise ConnectionError(f"The line dropped for {private}.")


@step
def broken(private: str) -> str:
    raise Fail("broken", f"It is broken for {private}.")


@step
def done(private: str) -> str:
    return private


def submit(private: str) -> str:
    return private


def poll(job_id: str) -> str | None:
    return None


def cancel(job_id: str) -> None:
    pass


def _workflow(name: str, **options: str) -> Workflow:
    waits = parallel(
        approval("check", of="shown", show=["invoice"], approvers=["group:legal"]),
        ask("amount", output=str, show=["shown"], approvers=["group:legal"]),
        approval("board", of="ledger", approvers=["group:board"]),
        wait_for("go", payload=str),
        job("build", submit=submit, poll=poll, cancel=cancel),
        pay,
    )
    first = [invoice, ledger, summary, each("all", over="numbers", item="number", do=[count]), book]
    last = route("last", on="then", cases={"waits": [waits], "fails": [broken], "ends": [done]})
    return Workflow(name, input=Order, steps=[*first, last], budget=BUDGET, **options)


shop = _workflow("shop", tenant="customer")
payroll = _workflow("payroll")  # Its runs are given their tenant.
