"""A secret stays masked wherever a node puts it."""

from typing import Annotated, Any

import pydantic
import pytest
from pydantic import BaseModel, SecretStr

from ledgerflow import InvalidInput, Secret, approval, each, llm, step, use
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

    with pytest.raises(InvalidInput, match=r"\[secret\] is too weak"):
        kit.run(
            flow(node("a"), password=Annotated[str, Secret, pydantic.AfterValidator(refuse)]), {"password": PASSWORD}
        )
