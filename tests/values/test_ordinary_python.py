"""Code as people write it builds, and what cannot be stored is refused by name."""

from __future__ import annotations

import threading
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Annotated, Any

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PrivateAttr

from ledgerflow import BuildError, InvalidInput, Resource, Workflow, step, use
from tests.support.helpers import flow, node

if TYPE_CHECKING:
    from decimal import Decimal

    import only_stubs

    from ledgerflow import Context


def connect():
    return "a connection"


def test_annotations_imported_for_type_checking(kit):
    @step
    def query(db: Annotated[only_stubs.Connection[int] | None, Resource(connect)], ctx: Context) -> Decimal:
        return f"{len(db)}.{ctx.attempt}0"

    assert kit.run(flow(query, node("read", lambda query: repr(query)))).result() == "Decimal('12.10')"


def test_an_annotation_that_cannot_be_imported():
    @step
    def query() -> only_stubs.Row: ...

    with pytest.raises(BuildError, match=r"'only_stubs' is imported under TYPE_CHECKING"):
        flow(query)


class Order(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    order_id: str = Field(validation_alias=AliasChoices("orderId", "id"))


def test_each_name_of_a_field(kit):
    orders = Workflow("orders", input=Order, steps=node("echo", lambda order_id: order_id))
    assert [kit.run(orders, {name: name}).result() for name in ("orderId", "id", "order_id")] == [
        "orderId",
        "id",
        "order_id",
    ]
    assert kit.run(orders, Order(order_id="A1")).result() == "A1"
    with pytest.raises(InvalidInput, match="twice"):
        kit.run(orders, {"id": "A1", "order_id": "A2"})
    with pytest.raises(InvalidInput, match="no field 'colour'"):
        kit.run(orders, {"id": "A1", "colour": "red"})


def test_a_parameter_that_names_nothing_keeps_its_default(kit):
    search = node("search", lambda text, top_k=5: top_k)
    assert kit.run(flow(search, text=str), {"text": "bolts"}).result() == 5
    with pytest.raises(BuildError, match="Did you mean 'text'"):
        flow(node("search", lambda txet=None, texts=None: None), text=str)
    with pytest.raises(BuildError, match="no input field or node has that name"):
        flow(use(search, bind={"top_k": "size"}), text=str)


class Seasonal(tzinfo):
    def utcoffset(self, time):
        return time and timedelta(hours=time.month // 6)


class Visit(BaseModel):
    details: Any = None
    rate: float = 0
    _lock: Any = PrivateAttr(default=None)


def locked():
    visit = Visit()
    visit._lock = threading.Lock()
    return visit


@pytest.mark.parametrize(
    ("type_", "value", "named"),
    [
        (list[Visit], [Visit(details={"at": datetime(2031, 1, 1, tzinfo=Seasonal())})], "0.details.at: its time zone"),
        (Visit, Visit(rate=float("nan")), "rate: JSON has no NaN"),
        (dict[str, float], {"rate": float("inf")}, "rate: JSON has no NaN"),
        (Visit, Visit(details=object()), "details: the type object cannot be stored"),
        (Visit, locked(), "_lock: the type lock cannot be stored"),
    ],
)
def test_what_cannot_be_stored_fails_its_node_and_names_the_field(kit, type_, value, named):
    def make():
        return value

    make.__annotations__["return"] = type_
    error = kit.run(flow(step(make))).state()["error"]
    assert (error["code"], named in error["message"]) == ("invalid_output", True), error
