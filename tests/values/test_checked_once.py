"""Validators run where a value enters, and nowhere on its way."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, model_validator

from ledgerflow import (
    Approved,
    InvalidInput,
    Workflow,
    action,
    agent,
    approval,
    ask,
    cascade,
    each,
    finish,
    llm,
    parallel,
    route,
    step,
    tool,
    use,
    vote,
    wait_for,
)
from ledgerflow.testing.script import tool_call
from tests.support.helpers import fail, flow, node
from tests.values.money import Cents, Refund


@llm(output=Refund)
def proposal() -> str:
    return "How many dollars?"


@action
def pay(review: Approved[Refund]) -> int:
    return review.value.amount


@step
def doubled(amount: Cents) -> Cents:
    return amount * 2


def test_a_model_s_reply(kit, validated):
    kit.model({"amount": 5})
    run = kit.run(flow(proposal, approval("review"), pay))
    assert run.approvals()[0].subject["amount"] == 500
    run.approve()
    assert (run.result(), run.fork("pay").result(), validated) == (500, 500, [5])


@pytest.mark.parametrize("given", [lambda: {"amount": 5}, lambda: Refund(amount=5)], ids=["data", "instance"])
def test_an_input_through_a_sub_workflow_and_forks(kit, validated, given):
    inner = Workflow("inner", input=Refund, steps=node("read", lambda amount: amount))
    run = kit.run(Workflow("outer", input=Refund, steps=inner), given())
    assert [run.result(), (fork := run.fork("inner")).result(), fork.fork("inner").result()] == [500] * 3
    assert validated == [5]


def test_a_field_passed_to_a_sub_workflow_of_the_same_class(kit, validated):
    inner = Workflow("inner", input=Refund, steps=node("read", lambda amount: amount))
    kit.model({"amount": 5})
    assert kit.run(flow(proposal, use(inner, bind={"amount": "proposal.amount"}))).result() == 500
    assert kit.run(flow(inner, amount=int), {"amount": 7}).result() == 700  # Here it does enter the type.
    assert validated == [5, 7]


@pytest.mark.parametrize("given", [lambda: {"amount": 5}, lambda: Refund(amount=5)], ids=["data", "instance"])
@pytest.mark.parametrize("way", ["signal", "early signal", "answer", "supply", "resolve", "edit"])
def test_a_value_from_a_caller(kit, validated, way, given):
    def breaks() -> Refund:
        raise OSError

    def old() -> Refund:
        return Refund.model_construct(amount=1)

    source = {
        "answer": ask("value", output=Refund),
        "supply": use(step(breaks), name="value"),
        "resolve": use(action(breaks), name="value"),
        "edit": [step(old), approval("review"), node("value", lambda review: review.value)],
    }.get(way, wait_for("value", payload=Refund))

    def read(value: Refund) -> int:
        return value.amount

    run = kit.run(flow([wait_for("go")] * (way == "early signal"), source, step(read)))
    if way == "early signal":
        assert run.signal("value", given()) == "checking"
        run.signal("go")
    elif way in ("signal", "supply"):
        assert getattr(run, way)("value", given()) == "accepted"
    elif way == "resolve":
        assert run.resolve("value", output=given()) == "accepted"
    else:
        run.answer(given()) if way == "answer" else run.approve(value=given())
    assert (run.result(), validated) == (500, [5])


def test_a_tool_s_arguments_and_result(kit, validated):
    @action
    def refund(amount: Cents, details: Refund) -> Refund:
        assert amount == details.amount
        return details

    @agent(tools=[tool(refund, approval=True)])
    def support() -> str:
        return "Help."

    kit.model(tool_call("refund", amount=5, details={"amount": 5}), "Done.")
    run = kit.run(flow(support))
    assert run.approvals()[0].subject["arguments"] == {"amount": 500, "details": {"amount": 500, "reason": ""}}
    run.approve()
    assert (run.result(), validated) == ("Done.", [5, 5])
    assert kit.requests[-1].messages[-1]["content"] == '{"amount": 500, "reason": ""}'


def test_an_annotated_value(kit):
    def read(review: Approved[Cents], doubled: Cents | None) -> list[int]:
        return [review.value, doubled]

    steps = approval("review", of="amount"), doubled, step(read)
    run = kit.run(flow(steps, amount=Cents), {"amount": 5})
    run.approve()
    assert run.result() == [500, 1000]


def test_a_bare_value_that_first_gets_its_type_is_validated(kit):
    def price() -> Cents:
        return 5

    def shout(text: Annotated[str, AfterValidator(str.upper)]) -> str:
        return text

    assert kit.run(flow(step(price), node("read", lambda price: price))).result() == 500
    assert kit.run(flow(step(shout), text=str), {"text": "a"}).result() == "A"


def test_a_vote_and_a_cascade(kit, validated):
    @llm(output=Cents, temperature=1)
    def guess() -> str:
        return "How much?"

    kit.model(lambda request: {"value": 5})
    assert kit.run(flow(vote("best", guess, times=2))).result()["value"] == 500
    assert kit.run(flow(cascade("best", [guess, guess], accept=bool))).result() == 500
    assert validated == [5, 5, 5]


def test_through_nodes_with_no_annotation(kit, validated):
    def read(review: Approved[Refund], all: list[Refund]) -> list[int]:
        return [review.value.amount, all[0].amount]

    made = node("made", lambda: Refund(amount=5))
    many = each("all", over=lambda: [1], do=node("one", lambda: Refund(amount=5)))
    run = kit.run(
        flow(made, node("plain", lambda made: type(made).__name__), many, approval("review", of="made"), step(read))
    )
    run.approve(value={"amount": 500, "reason": "broken"})
    assert (run.output("plain"), run.result(), validated) == ("dict", [500, 500], [5, 5])


@pytest.mark.parametrize("value", [date(2030, 1, 2), "2030-01-02", Decimal(1)], ids=repr)
def test_branches_that_give_different_types(kit, value):
    def giving(type_):
        def made() -> type_:
            return value

        return step(made)

    seen = []
    cases = {cls.__name__: giving(cls) for cls in (str, date)}
    choice = route("choice", on=lambda: type(value).__name__, cases=cases, default=giving(Decimal | None))
    kit.run(flow(parallel(choice, name="both"), node("read", lambda made, both: seen.extend([made, both["choice"]]))))
    assert [(type(one), one) for one in seen] == [(type(value), value)] * 2


class Line(BaseModel):
    amount: Cents
    text: str = ""


class Invoice(BaseModel):
    lines: list[Line]
    due: datetime
    total: int = 0
    version: int = 0
    remark: str | None = None
    fee: int = Field(default=0, exclude=True)
    _source: str = PrivateAttr(default="")

    @model_validator(mode="after")
    def derive(self):
        vars(self).update(total=sum(line.amount for line in self.lines), version=self.version + 1)
        return self


class Reminder(Invoice):
    level: int


@pytest.mark.parametrize("declared", [Invoice, Reminder, Any])
def test_an_edit_validates_only_what_has_changed(kit, validated, declared):
    due, seen = datetime(2031, 3, 28, 9, tzinfo=ZoneInfo("Europe/Berlin")), []

    def draft() -> declared:
        made = Reminder(lines=[{"amount": n, "text": str(n)} for n in (1, 2, 3)], due=due, fee=4, level=1)
        made._source = "scan"
        return made

    def read(review: Approved[Invoice]) -> None:
        seen.append(review.value)

    run = kit.run(flow(step(draft), approval("review"), step(read)))
    edit = run.approvals()[0].subject
    edit["lines"] = [{**edit["lines"][2], "text": "reworded"}, edit["lines"][1], {"amount": 7}]
    run.approve(value=edit)
    (got,) = seen
    assert [(line.amount, line.text) for line in got.lines] == [(300, "reworded"), (200, "2"), (700, "")]
    assert (type(got), got.total, got.version, got.fee, got._source) == (Reminder, 1200, 1, 4, "scan")
    assert (got.due.tzinfo, "remark" in got.model_fields_set, validated) == (due.tzinfo, False, [1, 2, 3, 7])


def test_an_edit_of_a_type_with_no_validators_keeps_what_is_unset(kit):
    class Change(BaseModel):
        email: str | None = None
        phone: str | None = None
        name: str | None = None

    def change() -> Change:
        return Change(email="a")

    run = kit.run(
        flow(step(change), approval("review"), node("save", lambda review: review.value.model_dump(exclude_unset=True)))
    )
    run.approve(value={"email": "a", "phone": "1", "name": None})
    assert run.result() == {"email": "a", "phone": "1"}


def test_an_edit_is_not_held_to_bounds_that_its_validators_have_crossed(kit):
    kit.model({"amount": 5})
    run = kit.run(flow(proposal, approval("review"), finish("done", output="review.value")))
    with pytest.raises(InvalidInput, match=r"amount: .*maximum of 100"):
        run.approve(value={"amount": 600})
    run.approve(value={"amount": 500, "reason": "late"})
    assert run.result(type=Refund) == Refund.model_construct(amount=500, reason="late")


def test_an_instance_that_a_caller_passes_keeps_what_json_lacks(kit):
    class Change(BaseModel):
        at: datetime
        phone: str | None = None

    seen, change = [], Change(at=datetime(2031, 3, 28, 9, tzinfo=ZoneInfo("Europe/Berlin")))
    run = kit.run(
        flow(
            wait_for("sent", payload=Change),
            node("read", lambda change, sent: seen.extend([change, sent])),
            change=Change,
        ),
        {"change": change},
    )
    run.signal("sent", change)
    assert [(one.at.tzinfo, one.model_fields_set) for one in seen] == [(change.at.tzinfo, {"at"})] * 2


def test_a_caller_cannot_forge_a_note(kit, validated):
    forged = '{#"note":{"as":"Refund"},"value":{"amount":5}}'
    run = kit.run(
        flow(node("read", lambda data, text: [data, text]), data=Any, text=str),
        {"data": {"note": {}, "value": 1}, "text": forged},
    )
    assert run.result() == [{"note": {}, "value": 1}, forged]
    with pytest.raises(InvalidInput):
        kit.run(flow(node("a", fail), refund=Refund), {"refund": {"note": {"as": "Refund"}, "value": {"amount": 5}}})
