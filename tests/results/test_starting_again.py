"""A file of results goes back in as a batch."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

import ledgerflow as lf
from ledgerflow.common.errors import InvalidInput

FORMATS = ["csv", "xlsx", "jsonl"]


class Address(BaseModel):
    zip: str


class Order(BaseModel):
    name: str
    status: str = "new"
    workflow: str = "web"
    amount: Decimal | None = None
    address: Address | None = None
    tags: list[str] = []
    token: SecretStr | None = None


@lf.step
def ship(name: str) -> Address:
    if name != "good":
        raise lf.Fail("bad_name", "=No such customer.")
    return Address(zip="1")


orders = lf.Workflow("orders", input=Order, steps=[ship])
FAILING = [
    {"name": "=1+1", "status": "old", "amount": "0.10"},
    {"name": "007", "workflow": "post", "address": {"zip": "01234"}},
    {"name": "'007", "tags": ["a", "中"]},
    {"name": "'tis"},
]


def exported(kit, path, inputs):
    kit.register(orders)
    kit.client.start_many(orders, inputs)
    kit.drain()
    kit.client.select().save_results(path)
    return path


def inputs_of(kit, batch):
    return [one["input"] for one in kit.client.select(batch=batch.id).results()]


@pytest.mark.parametrize("format_", FORMATS)
def test_the_failed_rows_start_with_the_input_that_they_had(kit, tmp_path, format_):
    path = exported(kit, tmp_path / f"out.{format_}", [{"name": "good"}, *FAILING])
    batch = kit.client.start_batch(orders, path)
    assert inputs_of(kit, batch) == FAILING
    assert "did not fail and were not cancelled: 1." in batch.notes[-1]
    assert inputs_of(kit, kit.client.start_batch(orders, path, key="again")) == [{"name": "good"}, *FAILING]


def test_only_a_mended_row_of_a_batch_starts_anew(kit, tmp_path):
    kit.register(orders)
    first = kit.client.start_batch(orders, b"name,amount\ngood,1\n007,2\nbda,3\n", name="in.csv")
    kit.drain()
    kit.client.select(batch=first.id).save_results(path := tmp_path / "out.csv")
    again = kit.client.start_batch(orders, path.read_bytes().replace(b"bda", b"good"), name="out.csv")
    assert [(row.row, row.new) for row in again.rows] == [(3, False), (4, True)]
    assert inputs_of(kit, again)[1] == {"name": "good", "amount": "3"}


@pytest.mark.parametrize("format_", FORMATS)
def test_a_mask_is_not_taken_for_its_secret(kit, tmp_path, format_):
    path = exported(kit, tmp_path / f"out.{format_}", [{"name": "bad", "token": "hunter2"}])
    with pytest.raises(InvalidInput, match="in place of a secret"):
        kit.client.start_batch(orders, path)


def test_results_with_no_failure_say_why_nothing_starts(kit, tmp_path):
    with pytest.raises(InvalidInput, match="clear its status"):
        kit.client.start_batch(orders, exported(kit, tmp_path / "out.csv", [{"name": "good"}]))
