"""Small workflows that between them reach every route of the API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel

from ledgerflow import Fail, Secret, Workflow, action, approval, ask, each, route, step, wait_for


class Note(BaseModel):
    text: str = "hello"
    extra: Any = None


class Numbers(BaseModel):
    numbers: list[int]


class Login(BaseModel):
    user: str
    password: Annotated[str, Secret]


@step
def shout(text: str) -> str:
    return text.upper()


@step
def broken() -> str:
    raise Fail("broken", "It is broken.")


def unbook() -> None:
    pass


@action(compensate=unbook)
def book() -> str:
    return "booked"


@action
def pay() -> str:
    raise ConnectionError("The line dropped.")


@step
def halve(number: int) -> int:
    if number % 2:
        raise Fail("odd", f"{number} is odd.")
    return number // 2


@step
def copy(user: str, password: str) -> Login:
    return Login(user=user, password=password)


def size(text: str) -> Literal["short", "long", "huge"]:
    return "short" if len(text) < 5 else "long"


echo = Workflow("echo", input=Note, steps=[shout])
review = Workflow("review", input=Note, steps=[shout, approval("check", of="shout")])
legal = Workflow("legal", input=Note, steps=[shout, approval("check", of="shout", approvers=["group:legal"])])
question = Workflow("question", input=Note, steps=[ask("amount", output=int)])
patient = Workflow("patient", input=Note, steps=[wait_for("go", payload=str)])
failing = Workflow("failing", input=Note, steps=[book, broken, shout])
payment = Workflow("payment", input=Note, steps=[pay])
fan = Workflow("fan", input=Numbers, steps=[each("all", over="numbers", item="number", do=[halve], on_error="collect")])
login = Workflow("login", input=Login, steps=[copy, approval("check", of="copy")])
routed = Workflow(
    "routed", input=Note, steps=[route("by_size", on=size, cases={"short": [shout], "long": [broken], "huge": [book]})]
)
ALL = (echo, review, legal, question, patient, failing, payment, fan, login, routed)
