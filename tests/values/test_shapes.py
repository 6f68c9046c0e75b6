"""Corners of storing a value, and of reading one that was stored otherwise."""

import json
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic_core import core_schema
from typing_extensions import TypeAliasType

from ledgerflow import BuildError, ask, step, wait_for
from ledgerflow.authoring.building.codec import Codec
from ledgerflow.models.values.shapes.containers import Items
from tests.support.helpers import flow, node
from tests.values.money import Refund

Nested = TypeAliasType("Nested", "date | list[Nested] | tuple[Nested, ...]")


class Partial(Refund):
    share: float = 0.5


def returning(type_, value):
    def make() -> type_:
        return value

    return step(make)


@pytest.mark.parametrize(
    ("type_", "value"),
    [(Refund | dict, {"amount": 5}), (list[Refund | dict], [{"amount": 5}]), (SecretStr | str, "plain")],
)
def test_a_value_stays_the_member_of_a_union_that_it_is(kit, type_, value):
    assert kit.run(flow(returning(type_, value), node("same", lambda make: make == value))).result() is True


def test_none_is_not_validated_again(kit):
    calls = []
    kit.run(flow(returning(Annotated[int | None, AfterValidator(calls.append)], 1), node("read", lambda make: make)))
    assert calls == [1]


def test_an_iterator_with_no_annotation_arrives_as_a_list(kit):
    assert kit.run(flow(node("texts", lambda: map(str, (1, 2))))).result() == ["1", "2"]


def test_an_extra_field_cannot_replace_a_declared_one(kit):
    class Row(BaseModel, extra="allow"):
        id: int = Field(alias="ID")

    run = kit.run(flow(returning(Row, Row(ID=1, id=2))))
    assert "id: it is both a field and an extra field" in run.state()["error"]["message"]


def test_a_field_with_no_json_schema_is_named():
    class Money:
        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            return core_schema.no_info_plain_validator_function(lambda value: value)

    class Order(BaseModel):
        total: Money | None

    with pytest.raises(BuildError, match=r"field 'total' has no JSON Schema.*WithJsonSchema"):
        Codec(list[Order], "The output")


def test_a_result_read_as_a_base_or_a_subclass_is_not_validated_again(kit, validated):
    made = Partial(amount=5)
    assert kit.run(flow(returning(Partial, made))).result(type=Refund) == made
    assert kit.run(flow(returning(list[Partial], [made]))).result(type=list[Refund])[0].amount == 500
    assert kit.run(flow(returning(Refund, Refund(amount=6)))).result(type=Partial).amount == 600
    assert validated == [5, 6]


def test_a_result_read_as_the_caller_s_own_copy_of_its_class(kit, validated):
    copy = type("Refund", (BaseModel,), {"__annotations__": {"amount": Annotated[int, AfterValidator(str)]}})
    assert kit.run(flow(returning(Refund, Refund(amount=5)))).result(type=copy).amount == 500


@pytest.mark.parametrize("reads", [lambda value: value.amount, "value.amount"], ids=["whole", "field"])
@pytest.mark.parametrize("way", ["signal", "answer", "supply"])
def test_a_value_that_was_stored_as_sent_is_validated_by_its_reader(kit, way, reads):
    """As release 0.1 stored it."""
    source = ask("value", output=Refund) if way == "answer" else wait_for("value", payload=Refund)
    reader = node("read", reads) if callable(reads) else node("read", lambda cents: cents, bind={"cents": reads})
    run = kit.run(flow(source, wait_for("go"), reader))
    run.answer({"amount": 5}) if way == "answer" else getattr(run, way)("value", {"amount": 5})
    sql = "UPDATE ledgerflow.events SET payload = %s, type = COALESCE(%s, type) WHERE payload LIKE '{#%%' RETURNING 1"
    assert kit.ledger.db.query(sql, (json.dumps({"amount": 5}), "signal.received" if way == "signal" else None))
    run.signal("go")
    assert run.result() == 500


def test_the_names_of_a_recursive_alias_do_not_depend_on_which_is_asked_first():
    one, other = Codec(Nested, "A value").shape, Codec(Nested, "A value").shape
    assert one.name
    assert [member.name for member in one.members] == [member.name for member in other.members[::-1]][::-1]


def test_threads_do_not_wait_for_each_other_to_build_shapes(monkeypatch):
    both, describe = threading.Barrier(2, timeout=10), Items.describe
    monkeypatch.setattr(Items, "describe", lambda *args: (both.wait(), describe(*args))[1])
    names, shapes = [], [Codec(list[type_], "A value").shape for type_ in (int, str)]
    threads = [threading.Thread(target=lambda shape=shape: names.append(shape.name)) for shape in shapes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(names) == ["list[int]", "list[str]"]
