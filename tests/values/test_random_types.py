"""Values of random types arrive exactly as they were returned, and each validator runs once."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, PositiveInt, TypeAdapter, create_model

from ledgerflow import Approved, History, Workflow, approval, each, loop, step
from ledgerflow.authoring.building.codec import Codec
from ledgerflow.models.values import notes
from tests.values.random_types import Maker, anatomy


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)], ids=str)
def test_stored_and_restored(seeds):
    for seed in seeds:
        maker = Maker(seed)
        type_, data = maker.sample()
        value, codec = TypeAdapter(type_).validate_python(data()), Codec(type_, "It")
        calls = maker.calls.copy()
        text = codec.text(codec.store(value, "It"), "It")
        assert anatomy(Codec(type_, "It").restore(notes.parse(text), "It")) == anatomy(value), seed
        assert maker.calls == calls, seed


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_through_a_step_an_each_a_loop_an_approval_and_a_fork(kit, seed):
    maker, arrived = Maker(seed), {}
    type_, data = maker.sample()
    box = create_model(f"Box_{seed}", value=(type_, ...))
    expected = box(value=data()).value
    once = maker.calls.copy()
    maker.calls.clear()

    @step
    def made() -> box:
        return {"value": data()}  # Not yet of its type, so this is where its validators run.

    @step
    def pair(made: box) -> list[type_]:
        arrived["step"] = made.value
        return [made.value, made.value]

    @step
    def same(item: type_) -> type_:
        arrived["item"] = item
        return item

    @step
    def again(items: list[type_], again: History[type_]) -> type_:
        arrived[f"round {len(again)}"] = (again or items)[-1]
        return (again or items)[-1]

    @step
    def last(review: Approved[type_], field: Approved[type_], ctx) -> box:
        arrived[f"approved in {ctx.run_id}"], arrived[f"field in {ctx.run_id}"] = review.value, field.value
        return box.model_construct(value=review.value)

    rounds = loop("rounds", do=[again], until=lambda: "round 1" in arrived)
    reviews = approval("review", of="again"), approval("field", of="made.value")
    run = kit.run(Workflow("flow", steps=[made, pair, each("items", over="pair", do=same), rounds, *reviews, last]))
    run.approve()
    run.approve()
    arrived["result"], arrived["fork"] = run.result(type=box).value, run.fork("last").result(type=box).value
    assert len(arrived) == 10
    assert {place: anatomy(value) for place, value in arrived.items()} == dict.fromkeys(arrived, anatomy(expected))
    assert maker.calls == once


class Row(BaseModel, extra="allow"):
    price: Decimal
    count: PositiveInt = 1
    day: date | None = None


class Plain(BaseModel):
    price: Decimal
    count: PositiveInt
    day: date | None


@pytest.mark.parametrize("cls", [Plain, Row])
@pytest.mark.parametrize("count", [2, -2], ids=["valid", "assigned since"])
def test_models_with_no_code_of_their_own(cls, count):
    value = [cls(price="1.10", count=1, day="2031-01-02", other=[1]), cls(price="1E+3", count=1, day=None)]
    value[1].count = count
    codec = Codec(list[cls], "It")
    assert anatomy(codec.restore(notes.parse(codec.dump(value, "It")), "It")) == anatomy(value)
