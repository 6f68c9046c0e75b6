"""What a reviewer leaves alone in an edit stays as it was, and what they change is checked."""

from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, Json, SecretStr, field_validator

from ledgerflow import InvalidInput, Workflow, approval, step, use
from tests.support.helpers import flow, node
from tests.values.money import Cents


class Line(BaseModel):
    sku: str
    price: Cents
    count: int = 1
    cost: int = Field(default=0, exclude=True)


class Account(BaseModel):
    user: str
    password: SecretStr
    note: str = ""


class Span(BaseModel):
    start: int
    end: int

    @field_validator("end")
    @classmethod
    def after_start(cls, end, info):
        if end < info.data["start"]:
            raise ValueError("ends before it starts")
        return end


@pytest.fixture
def edited(kit):
    """What the next node gets, once `change` has edited a subject of this type."""

    def run(type_, value, change):
        seen = []

        def draft() -> type_:
            return value

        run = kit.run(flow(step(draft), approval("review"), node("read", lambda review: seen.append(review.value))))
        run.approve(value=change(run.approvals()[0].subject))
        return seen[0]

    return run


def accounts():
    return [Account(user=name, password=name * 6) for name in "abc"]


@pytest.mark.parametrize(
    ("change", "passwords"),
    [
        (lambda rows: rows[::-1], "cba"),
        (lambda rows: rows[1:], "bc"),
        (lambda rows: [*rows[1:], {"user": "n", "password": "nnnnnn"}], "bcn"),
        (lambda rows: [rows[2] | {"note": "first"}, rows[0]], "ca"),
        (lambda rows: [rows[0] | {"user": "renamed"}, *rows[1:]], "abc"),
    ],
    ids=["reversed", "deleted", "replaced", "moved and changed", "renamed"],
)
def test_a_secret_stays_with_its_row(edited, change, passwords):
    rows = edited(list[Account], accounts(), change)
    assert [row.password.get_secret_value() for row in rows] == [letter * 6 for letter in passwords]


@pytest.mark.parametrize(
    ("type_", "value", "change"),
    [
        (list[Account], accounts(), lambda rows: [*rows[1:], rows[0] | {"user": "n"}]),
        (list[Account], accounts(), lambda rows: [*rows, rows[0]]),
        (list[SecretStr], ["first", "second"], lambda rows: rows[1:]),
        (Any, [SecretStr("first"), SecretStr("second")], lambda rows: rows[1:]),
        (dict[str, SecretStr], {"a": "first"}, lambda rows: {"b": rows["a"]}),
    ],
)
def test_a_mask_that_could_stand_for_several_secrets_is_refused(edited, type_, value, change):
    with pytest.raises(InvalidInput, match="masked secret"):
        edited(type_, value, change)


def test_a_validator_that_compares_fields_can_refuse(edited):
    with pytest.raises(InvalidInput, match="ends before it starts"):
        edited(Span, Span(start=1, end=5), lambda span: span | {"start": 9})
    assert edited(Span, Span(start=1, end=5), lambda span: span | {"start": 2}) == Span(start=2, end=5)


def test_it_can_refuse_a_sub_workflow_s_input_too(kit):
    inner = use(Workflow("inner", input=Span, steps=node("a")), bind={"start": "late"})
    run = kit.run(Workflow("outer", input=Span, steps=[node("late", lambda: 9), inner]), {"start": 1, "end": 5})
    assert "ends before it starts" in run.state()["error"]["message"]


def test_it_neither_changes_nor_refuses_its_own_result(edited):
    class Price(BaseModel):
        currency: str
        amount: int

        @field_validator("amount")
        @classmethod
        def to_cents(cls, amount, info):
            assert amount < 100, info.data["currency"]
            return amount * 100

    assert edited(Price, Price(currency="USD", amount=5), lambda price: price | {"currency": "EUR"}).amount == 500


def test_a_list_s_validator_does_not_add_its_row_again(edited):
    with_shipping = Annotated[list[Line], AfterValidator(lambda rows: [*rows, Line(sku="shipping", price=5)])]
    rows = edited(with_shipping, [Line(sku="a", price=1)], lambda rows: [rows[0] | {"price": 2}, rows[1]])
    assert [(row.sku, row.price) for row in rows] == [("a", 200), ("shipping", 500)]


def test_a_list_s_validator_still_tidies_an_edit(edited):
    assert edited(Annotated[list[int], AfterValidator(sorted)], [1, 3], lambda rows: [*rows, 2]) == [1, 2, 3]


def test_keys_are_validated_once(edited, validated):
    assert edited(dict[Cents, str], {1: "a", 2: "b"}, lambda rows: {"100": "changed", "3": "c"}) == {
        100: "changed",
        300: "c",
    }
    assert validated == [1, 2, 3]


def test_a_value_under_a_new_key_stays(edited):
    assert edited(dict[str, Cents], {"a": 1}, lambda rows: {"b": 100, "c": 2}) == {"b": 100, "c": 200}


def test_a_new_row_has_nothing_that_the_reviewer_did_not_see(edited):
    def change(rows):
        return [{"sku": "other", "price": 7, "count": 2}, rows[1], rows[1] | {"count": 3}]

    rows = edited(list[Line], [Line(sku="a", price=1, cost=11), Line(sku="b", price=2, cost=22)], change)
    assert [(row.price, row.cost) for row in rows] == [(700, 0), (200, 22), (200, 0)]


def test_bytes_that_show_as_base64_cannot_be_edited(edited):
    with pytest.raises(InvalidInput, match="base64"):
        edited(bytes, b"\xff\xfe", lambda shown: "//8=")


def test_json_text_is_parsed_once(edited):
    assert edited(Json[dict[str, int]], '{"a": 1}', lambda shown: shown) == {"a": 1}
    assert edited(Json[dict[str, int]], '{"a": 1}', lambda shown: '{"a": 2}') == {"a": 2}
    with pytest.raises(InvalidInput, match='not of type "string"'):
        edited(Json[dict[str, int]] | None, '{"a": 1}', lambda shown: {"a": 2})


def test_a_required_field_that_the_reviewer_is_not_shown(edited):
    class Quote(BaseModel):
        text: str
        cost: int = Field(exclude=True)

    assert edited(Quote, Quote(text="a", cost=4), lambda quote: {"text": "b"}) == Quote(text="b", cost=4)


def test_a_misspelt_field_is_refused(edited):
    with pytest.raises(InvalidInput, match=r"no field '0\.cuont'\. Did you mean 'count'"):
        edited(list[Line], [Line(sku="a", price=1)], lambda rows: [rows[0] | {"cuont": 2}])
