"""Workflows whose status alone would mislead an operator."""

from pydantic import BaseModel, Field

from ledgerflow import Fail, Retry, Workflow, action, approval, each, job, loop, step, wait_for

broken: dict[int, Exception] = {}  # What `fetch` raises for each of these numbers.
fetched: list[int] = []


class Numbers(BaseModel):
    numbers: list[int]


@step(retry=Retry(attempts=1))
def fetch(number: int) -> int:
    fetched.append(number)
    if number in broken:
        raise broken[number]
    return number


@step
def double(fetch: int) -> int:
    return 2 * fetch


@step
def total(pages: list[int]) -> int:
    return sum(pages)


def crawl(*do, **options):
    pages = each("pages", over="numbers", item="number", do=list(do or [fetch]), **options)
    return Workflow("crawl", input=Numbers, steps=[pages] if "on_error" in options else [pages, total])


def release(reserve: str) -> None:
    raise Fail("locked", "The warehouse refuses.")


@action(compensate=release)
def reserve() -> str:
    return "R-1"


@action
def email() -> str:
    return "sent"


class Parcel(BaseModel):
    weight: int = 2


class Order(BaseModel):
    parcel: Parcel
    currency: str = "EUR"
    tags: list[str] = Field(default_factory=list)


@step
def label(parcel: Parcel, currency: str, tags: list[str]) -> str:
    return currency


@step
def never() -> bool:
    return False


render = job("render", submit=lambda: "job-1", poll=lambda job_id: None, cancel=lambda job_id: None, every=60)
rendering = Workflow("rendering", steps=[render])
ordering = Workflow("ordering", steps=[reserve, email])
labelling = Workflow("labelling", input=Order, steps=[label])
checking = crawl(fetch, approval("check", of="fetch"), wait_for("go", payload=int), limit=2)
endless = Workflow("endless", steps=[loop("again", do=[never], until="never", max_rounds=2000)])
