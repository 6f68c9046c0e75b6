"""A secret stays masked wherever a node puts it."""

import json
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr

from ledgerflow import InvalidInput, Secret, approval, each, llm, step, use, wait_for
from tests.support.helpers import flow, node

PASSWORD = "correct-horse"
KINDS = pytest.mark.parametrize(
    "kind", [SecretStr, Annotated[str, Secret], pydantic.Secret[str]], ids=["str", "mark", "any"]
)


class User(BaseModel):
    name: str


class Login(User):
    password: Annotated[str, Secret]


def revealed(value):
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def all_that_is_shown(run):
    return str([run.record(), [run.node(one["path"]) for one in run.state()["nodes"]], run.approvals()])


@KINDS
def test_passed_on_by_nodes_with_no_annotation(kit, kind):
    steps = [
        node("forward", lambda password: {"passwords": [password]}),
        each("all", over="forward.passwords", do=node("header", lambda item: f"Bearer {revealed(item)}")),
        approval("review"),
    ]
    run = kit.run(flow(steps, password=kind), {"password": PASSWORD})
    assert run.approvals()[0].subject == ["Bearer [secret]"]
    run.approve(value=["Token [secret]"])
    assert run.result()["value"] == [f"Token {PASSWORD}"]
    assert PASSWORD not in all_that_is_shown(run)


@pytest.mark.parametrize(
    ("declared", "value"),
    [(Any, SecretStr(PASSWORD)), (User, Login(name="ana", password=PASSWORD))],
    ids=["any", "subclass"],
)
def test_one_that_no_declared_type_marks(kit, declared, value):
    def fetch() -> declared:
        return value

    def use_it(fetch):
        raise ValueError(getattr(fetch, "password", fetch))

    run = kit.run(flow(step(fetch), step(use_it)))
    assert run.state()["error"]["message"] == "ValueError: [secret]"
    assert PASSWORD not in all_that_is_shown(run)


def test_one_that_a_model_repeats(kit):
    kit.model(f"It is {PASSWORD}.")
    run = kit.run(
        flow(use(llm(lambda password: password), name="echo"), password=Annotated[str, Secret]), {"password": PASSWORD}
    )
    assert (run.output("echo"), run.result()) == ("It is [secret].", f"It is {PASSWORD}.")
    assert PASSWORD not in all_that_is_shown(run)


def test_one_that_a_validator_quotes(kit):
    def refuse(password):
        raise ValueError(f"{password} is too weak")

    with pytest.raises(InvalidInput, match=r"\[secret\] is too weak") as refusal:
        kit.run(
            flow(node("a"), password=Annotated[str, Secret, pydantic.AfterValidator(refuse)]), {"password": PASSWORD}
        )
    assert refusal.value.detail == "password: [secret] is too weak"


class Request(BaseModel):
    url: str = ""
    token: str = Field(default="", exclude=True)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda password: Request(url=f"https://host/?key={password}"), "made.url"),
        (lambda: Login(name="ana", password=PASSWORD), "made.password"),
        (lambda password: Request(token=password), "made.token"),
        (lambda password: {f"Bearer {password}": 1}, "made"),
        (lambda: RootModel[Any](SecretStr(PASSWORD)), "made"),
    ],
    ids=["quoted in a field", "marked by its class", "excluded", "key", "root model"],
)
def test_one_inside_a_value_with_no_annotation(kit, make, path):
    steps = node("made", make), approval("review", of=path)
    run = kit.run(flow(steps, password=Annotated[str, Secret]), {"password": PASSWORD})
    assert "[secret]" in run.approvals()[0].subject
    assert PASSWORD not in all_that_is_shown(run)


def test_one_that_json_has_escaped(kit):
    run = kit.run(flow(node("body", lambda pin: json.dumps([pin])), pin=Annotated[str, Secret]), {"pin": 'sé"cret'})
    assert run.output("body") == '["[secret]"]'


def test_a_short_number(kit):
    run = kit.run(flow(node("card", lambda code: {"code": code}), code=Annotated[int, Secret]), {"code": 123})
    assert run.output("card") == {"code": "[secret]"}


def test_many_at_once(kit):
    pins = [f"pin-{n:04}" for n in range(100)]
    steps = node("texts", lambda pins: ["none", *(f"({pin})" for pin in pins)])
    run = kit.run(flow(steps, pins=Annotated[list[str], Secret]), {"pins": pins})
    assert run.output("texts") == ["none", *["([secret])"] * 100]


@pytest.mark.parametrize(
    ("declared", "value"),
    [(User, Login(name="ana", password=PASSWORD)), (Any, SecretStr(PASSWORD)), (str, SecretStr(PASSWORD))],
)
def test_one_in_an_object_that_a_caller_passes(kit, declared, value):
    steps = approval("review", of="given"), wait_for("sent", payload=declared)
    run = kit.run(flow(steps, given=declared), {"given": value})
    run.approve()
    run.signal("sent", value)
    assert PASSWORD in str(run.result())
    assert PASSWORD not in all_that_is_shown(run)
