"""`ledgerflow start` with JSON Lines and CSV."""

import csv
import io
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel

from ledgerflow import Workflow, step
from ledgerflow.batches import csv_files, reading
from ledgerflow.batches.records import Options
from ledgerflow.common.errors import InvalidInput
from tests.support.command import Command
from tests.support.spreadsheets import read


class Address(BaseModel):
    zip: str


class Order(BaseModel):
    customer_name: str
    count: int
    weight: float = 1
    price: Decimal | None = None
    rush: bool = False
    due: date | None = None
    size: Literal["small", "large"] = "small"
    tags: list[str] = []
    address: Address | None = None


@step
def echo(count: int) -> int:
    return count


orders = Workflow("orders", input=Order, steps=[echo])
ANA = {"customer_name": "Ana", "count": 2}


@pytest.fixture
def start(kit, ledgerflow_database_url, tmp_path):
    kit.register(orders)

    def start(text, *args, name="batch.csv", code=0):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Command(ledgerflow_database_url).json("start", "orders", "--input", tmp_path / name, *args, code=code)

    return start


def test_cells_take_the_types_of_the_schema(start, kit):
    (row,) = start(
        "customer_name,count,weight,price,rush,due,size,tags,address.zip\n"
        '007,2.0,"1,234.5",0.10,Yes,2031/3/7,LARGE,"[""a""]",01234\n'
    )
    typed = {"customer_name": "007", "count": 2, "weight": 1234.5, "price": "0.10", "rush": True, "due": "2031-03-07"}
    assert kit.client.run(row["id"]).input() == {**typed, "size": "large", "tags": ["a"], "address": {"zip": "01234"}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeffcustomer_name,count\r\n\r\nAna,2\r\n,\r\n"),
        ("a.CSV", "sep=;\nCustomer Name;COUNT;\n Ana ; 2;\n"),
        ("a.tsv", "Orders of March\n\ncount\tcustomer-name\tdue\n2\tAna\t\ncount\tcustomer-name\tdue"),
        ("a.jsonl", '\ufeff\r\n{"count": 2, "customer_name": "Ana"}\r\n\r\n'),
        ("a.json", '[{"count": 2, "customer_name": "Ana"}]'),
    ],
)
def test_files_as_people_save_them(start, kit, name, text):
    assert [kit.client.run(row["id"]).input() for row in start(text, name=name)] == [ANA]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('customer_name,count\n"A\nB",1\nBen,two\n', "Line 4 of"),
        ('customer_name,count\nAna,"1,000"\n', "ambiguous"),
        ("customer_name,count\nAna,1.000\n", "ambiguous"),
        ("customer_name;count;weight\nAna;1;1.250\n", "ambiguous"),
        ("customer_name,count,due\nAna,1,01/02/2031\n", "year first"),
        ("customer_name,count\nAna, Inc,1\n", "has 3 cells"),
        ("customer_name,count\n,1\n", "'customer_name' is empty"),
        ('customer_name,count\n"Ana,1\nBen,2\n', "not valid CSV"),
        ("customer_name,count,rsh\nAna,1,yes\n", "Did you mean 'rush'?"),
        ("customer_name,count,Count\nAna,1,2\n", "Two columns"),
        ("customer_name\nAna\n", "no column 'count'"),
        ("customer_name,count\nAna,1\nBen,2\nTotal,3\n", "row of totals"),
        ("Ana,1\n", "no header"),
        ("customer_name,count,\nAna,1,x\n", "column C has a value but no name"),
        ("customer_name,count\n", "no rows"),
        ("customer_name,count\nAné,1\n".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_explained_and_starts_nothing(start, kit, text, said):
    assert said in start(text, code=2)["error"]["message"]
    assert kit.client.runs().runs == []


def test_a_row_equal_to_the_header_never_goes_unmentioned():
    schema = {"properties": {"name": {}, "city": {}}}
    inputs, notes = read("a.csv", "name,city\nAna,Leeds\nname,city\n", schema)
    assert (len(inputs), notes) == (1, ["Line 3 of a.csv is the header again, and was left out."])
    with pytest.raises(InvalidInput, match=r"Line 3 of a\.csv: this is the header again"):
        read("a.csv", "name\nAna\nname\n", schema)


def test_nothing_starts_twice_and_identical_rows_stay_distinct(start, kit):
    ana, ben = '{"customer_name": "Ana", "count": 2}\n', '{"customer_name": "Ben", "count": %s}\n'
    first = start(ana * 2, name="a.jsonl")
    assert "Line 1 of" in start(ben % '"x"' + ana * 2, name="a.jsonl", code=2)["error"]["message"]
    again = start(ben % 1 + ana * 2, name="fixed.jsonl")
    assert [row["new"] for row in again] == [True, False, False]
    assert [row["id"] for row in again[1:]] == [row["id"] for row in first]
    assert len(kit.client.runs().runs) == 3
    assert all(row["new"] for row in start(ana * 2, "--key", "april", name="a.jsonl"))


def test_a_key_with_two_inputs_starts_nothing_however_far_down(start, kit, monkeypatch):
    monkeypatch.setattr("ledgerflow.client.batches.ROWS_AT_ONCE", 2)
    text, options = "customer_name,count\nAna,1\nBen,1\nCy,1\nAna,%d\n", ("--key-column", "customer_name")
    assert "Line 5 of" in start(text % 2, *options, code=6)["error"]["message"]
    assert kit.client.runs().runs == []
    rows = start(text % 1, *options)
    assert [row["new"] for row in rows] == [True, True, True, False]
    assert [kit.client.run(row["id"]).input()["customer_name"] for row in rows] == ["Ana", "Ben", "Cy", "Ana"]


def test_an_input_that_allows_other_fields_still_catches_a_misspelt_column():
    schema = {"properties": {"name": {}, "rush": {}}}
    inputs, (note,) = read("a.csv", "name,Remarks\nAna,1\n", schema)
    assert inputs == [{"name": "Ana", "Remarks": "1"}]
    assert "'Remarks' of a.csv is no field" in note
    with pytest.raises(InvalidInput, match="Did you mean 'rush'"):
        read("a.csv", "name,rsh\nAna,yes\n", schema)


def test_key_columns_and_waiting(start, kit):
    text, options = "Ref,customer_name,count,note\no-1,Ana,2,x\n", ("--key-column", "ref", "--ignore-column", "note")
    assert start(text, *options, "--timeout", "0", code=4)[0]["status"] == "pending"
    kit.drain()
    assert start(text, *options, "--wait")[0]["status"] == "completed"
    assert kit.client.find("orders", "o-1").input() == ANA
    assert "'o-1'" in start(text.replace("2", "3"), *options, code=6)["error"]["message"]


names = st.text(st.characters(exclude_characters="\r\0\ufeff", codec="utf-8"), min_size=1).filter(
    lambda s: s == s.strip()
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(names, st.integers(-(10**20), 10**20))), st.sampled_from(csv_files.SEPARATORS))
def test_what_a_csv_writer_wrote_is_read_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([("customer_name", "count"), *rows])
    records = reading.read("a.csv", text.getvalue().encode(), orders.graph.input, Options()).records
    assert [(row["customer_name"], row["count"]) for _, row, *_ in records] == rows
