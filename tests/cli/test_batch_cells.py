"""What a cell becomes, for each type of field. One that cannot be read for certain is refused."""

import csv
import enum
import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import UUID4, BaseModel, Field, SecretStr, TypeAdapter, create_model

from ledgerflow import Workflow, step
from ledgerflow.common.errors import InvalidInput
from tests.support.spreadsheets import Formatted, read, saved, workbook

ID = "123e4567-e89b-42d3-a456-426614174000"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Line(BaseModel):
    price: Decimal
    weight: float | None


@step
def greet(name: str) -> str:
    return name


def schema_of(type_):
    return Workflow("w", input=create_model("Row", name=str, value=type_), steps=[greet]).graph.input


def from_csv(schema, *cells, separator=",", **options):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("name", "value"), *(("a", c) for c in cells)])
    return [row["value"] for row in read("a.csv", text.getvalue(), schema, **options)[0]]


def from_sheet(schema, cell):
    return read("a.xlsx", saved(workbook(One=[("name", "value"), ("a", cell)])), schema)[0][0]["value"]


@pytest.mark.parametrize(
    ("type_", "cells"),
    [
        (str, {"007": "007", "1,234": "1,234", "#N/A": "#N/A", "=1+1": "=1+1"}),
        (int, {"2.0": 2, "1 234": 1234, "1,234,567": 1234567, "−５": -5, "1" * 30: int("1" * 30)}),
        (float, {"1.234": 1.234, "1.234,5": 1234.5, "0,125": 0.125, "1e-3": 0.001, "7.1%": 0.071}),
        (Decimal, {"0.10": "0.10", "1234,50": "1234.50", "(1,234.50)": "-1234.50", "12,34,567.00": "1234567.00"}),
        (Decimal, {"1E-07": "0.0000001", "15.0 %": "0.150", f"{'9' * 40}.10": f"{'9' * 40}.10"}),
        (bool, {"Yes": True, "0": False, "WAHR": True, "faux": False}),
        (date, dict.fromkeys(["2031/12/24", "20311224", "24.12.2031", "12/24/2031", "24-Dec-2031"], "2031-12-24")),
        (date, dict.fromkeys(["Wednesday, December 24, 2031", "2031年12月24日", "2031-12-24 0:00"], "2031-12-24")),
        (datetime, dict.fromkeys(["2031-12-24 9:00", "12/24/2031 9 AM", "20311224T090000"], "2031-12-24T09:00:00")),
        (datetime, {"20311224": "2031-12-24T00:00:00", "2031-12-24T09:00:00.5Z": "2031-12-24T09:00:00.500000+00:00"}),
        (time, {"9:05": "09:05:00", "12:30 am": "00:30:00", "12 PM": "12:00:00", "9:00 +01:00": "09:00:00+01:00"}),
        (timedelta, {"26:30:00": "P1DT2H30M", "1 days 02:30:00": "P1DT2H30M", "PT90M": "PT1H30M", "2 days": "P2D"}),
        (timedelta, {"-1 day, 23:00:00": "-PT1H", "-1:00:00": "-PT1H", "-1 days +23:00:00": "-PT1H"}),
        (UUID4, {ID.upper(): ID, f"{{{ID}}}": ID, ID.replace("-", ""): ID}),
        (Level, {"2": 2, "2.0": 2}),
        (Literal["a", "A", "big"], {"A": "A", "BIG": "big"}),
        (Literal["auto"] | int, {"Auto": "auto", "3": 3}),
        (date | datetime, {"2031-12-24": "2031-12-24", "2031-12-24 9:00": "2031-12-24T09:00:00"}),
        (int | str, {"007": "007"}),
        (Any, {"1": "1"}),
        (int | None, {"": None, "1": 1}),
        (list[Decimal], {"[0.10, 1.5, 0.12345678901234567890]": ["0.10", 1.5, "0.12345678901234567890"]}),
        (Line, {'{"price": 0.10, "weight": 0.10}': {"price": "0.10", "weight": 0.1}}),
    ],
)
def test_a_cell_takes_its_fields_type(type_, cells):
    schema = schema_of(type_)
    assert {cell: from_csv(schema, cell)[0] for cell in cells} == cells


@pytest.mark.parametrize(
    ("type_", "cells", "said"),
    [
        (int, ["1.000", "1,000"], "ambiguous.*--decimal-mark"),
        (int, ["1.5", "100%", "1.23457E+11"], "whole number"),
        (Decimal, ["1,234"], "ambiguous"),
        (Decimal | None, ["n/a", "NaN", "$5", "10²", "1,23,4", "1_000", "1.234.5", "(-5)"], "must be a number"),
        (Decimal, ["1.23457E+11"], "shortened"),
        (float, ["1e999"], "too large"),
        (bool, ["maybe"], "true or false"),
        (date, ["01/02/2024", "01.02.2024"], "ambiguous.*--date-order"),
        (date, ["12/24/31", "2031-02-30", "48205", "Dec 2031"], "four-digit year"),
        (date, ["2031-12-24 09:00"], "time of day"),
        (datetime, ["01/02/2024 9:00"], "ambiguous"),
        (datetime, ["1955836800", "2031-12-24 9"], "real date"),
        (datetime, ["2031-12-24 25:00", "2031-12-24 09:00 EST"], "must have a time"),
        (time, ["930", "0.375", "13:00 PM"], "must have a time"),
        (timedelta, ["1:30"], "ambiguous"),
        (timedelta, ["5400", "soon", "9" * 30 + " days"], "must be a duration"),
        (UUID4, ["123e45x"], "must be a UUID"),
        (Level, ["17"], "one of 1, 2"),
        (list[str], ["red; green", '{"k": 1, "k": 2}', "[" * 5000], "must be JSON"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_place(type_, cells, said):
    schema = schema_of(type_)
    for cell in cells:
        with pytest.raises(InvalidInput, match=f"Line 2 of a.csv: in column B, 'value' .*{said}"):
            from_csv(schema, cell)


@pytest.mark.parametrize("type_", [int, Decimal, date, time, timedelta, UUID4, Level, list[int], SecretStr])
def test_no_error_quotes_a_cell(type_):
    limit = Field(max_length=3) if type_ is SecretStr else Field()
    with pytest.raises(InvalidInput) as refused:
        from_csv(schema_of(Annotated[type_, limit]), "hunter2", '["hunter2"]')
    assert "hunter2" not in str(refused.value)


def test_a_point_before_three_digits_is_trusted_only_where_commas_separate_cells():
    schema = schema_of(Decimal)
    assert from_csv(schema, "1.234", "2.5") == ["1.234", "2.5"]
    for cells, separator in [(["1.234"], ";"), (["1.234"], "\t"), (["1.234", "2,5"], ","), (["2,5", "1.234"], ",")]:
        with pytest.raises(InvalidInput, match="ambiguous"):
            from_csv(schema, *cells, separator=separator)


def test_options_settle_what_is_ambiguous_and_hold_for_the_whole_file():
    amounts, dates = schema_of(Decimal), schema_of(date)
    assert from_csv(amounts, "1.234", "1,234", decimal_mark="comma") == ["1234", "1.234"]
    assert from_csv(amounts, "1.234", "1,234", decimal_mark="point", separator=";") == ["1.234", "1234"]
    assert from_csv(dates, "01/02/2024", "2024-03-04", date_order="dmy") == ["2024-02-01", "2024-03-04"]
    assert from_csv(dates, "01/02/2024", "3 Feb 2024", date_order="mdy") == ["2024-01-02", "2024-02-03"]
    with pytest.raises(InvalidInput, match="has the decimal mark"):
        from_csv(amounts, "1.5", decimal_mark="comma")
    with pytest.raises(InvalidInput, match="in the order mdy"):
        from_csv(dates, "24/12/2031", date_order="mdy")


def test_a_decimal_in_a_graph_stored_by_0_1_0_is_read_and_float_or_str_keeps_its_text():
    schema = {"properties": {"name": {}, "value": {"anyOf": [{"type": "number"}, {"type": "string"}]}}}
    assert from_csv(schema, "1234,50", "007", "n/a") == ["1234.50", "007", "n/a"]
    with pytest.raises(InvalidInput, match="ambiguous"):
        from_csv(schema, "1.234", separator=";")


def test_dotted_columns_fill_a_nested_model_only_if_one_has_a_value():
    inputs, _ = read("a.csv", "name,value.price,value.weight\na,0.10,\nb,,\n", schema_of((Line | None, None)))
    assert inputs == [{"name": "a", "value": {"price": "0.10", "weight": None}}, {"name": "b"}]
    with pytest.raises(InvalidInput, match=r"column B, 'value\.price' is empty"):
        read("a.csv", "name,value.price,value.weight\na,,1\n", schema_of(Line))


def test_a_json_file_keeps_a_decimals_digits():
    inputs, _ = read("a.jsonl", '{"name": "a", "value": [{"price": 1.50, "weight": 1.50}]}', schema_of(list[Line]))
    assert inputs == [{"name": "a", "value": [{"price": "1.50", "weight": 1.5}]}]


@pytest.mark.parametrize(
    ("type_", "cell", "value"),
    [
        (str, Formatted(1234, "00000"), "01234"),
        (str, 1.0, "1"),
        (str, Formatted(1, "0.0"), "1.0"),
        (str, 123456789012345, "123456789012345"),
        (str, Formatted(0.15, "0%"), "15%"),
        (str, date(2031, 12, 24), "2031-12-24"),
        (str, "a_x000D_\nb", "a\nb"),
        (Decimal, 1.234, "1.234"),
        (Decimal, Formatted(-0.1, '#,##0.00 "€";[Red]-#,##0.00'), "-0.10"),
        (Decimal, Formatted(1.2345, "0.00"), "1.2345"),
        (Decimal, 0.7 + 0.1, "0.8"),
        (Decimal, Formatted(0.075, "0.0%"), "0.075"),
        (Decimal, Formatted(15, '0"%"'), "15"),
        (float, 1 / 3, 1 / 3),
        (float, 1e20, 1e20),
        (int, Formatted(1234, "#,##0.000"), 1234),
        (bool, 1, True),
        (timedelta, time(1, 30), "PT1H30M"),
    ],
)
def test_a_workbooks_cell_takes_its_fields_type(type_, cell, value):
    assert from_sheet(schema_of(type_), cell) == value


@pytest.mark.parametrize(
    ("type_", "cell", "said"),
    [
        (str, 4111111111111110, "over 15 digits"),
        (int, 4111111111111110, "over 15 digits"),
        (int, Formatted(1, "0%"), "whole number"),
        (float, date(2031, 12, 24), "must be a number"),
        (date, 48205, "real date"),
        (Decimal, "1.234", "ambiguous"),
        (str | None, "#N/A", "holds an error"),
        (str | None, "=A2", "no saved result"),
    ],
)
def test_a_workbooks_doubtful_cell_is_refused(type_, cell, said):
    with pytest.raises(InvalidInput, match=f"Row 2 of a.xlsx: in column B, 'value' .*{said}"):
        from_sheet(schema_of(type_), cell)


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        (float, st.floats(allow_nan=False, allow_infinity=False)),
        (Decimal, st.decimals(allow_nan=False, allow_infinity=False, places=6)),
        (datetime, st.datetimes()),
        (time, st.times()),
        (timedelta, st.timedeltas(timedelta(-9999), timedelta(9999))),
    ],
)
def test_what_python_prints_is_read_back(type_, values):
    schema, adapter = schema_of(type_), TypeAdapter(type_)

    @settings(derandomize=True, max_examples=100, deadline=None)
    @given(values)
    def check(value):
        assert adapter.validate_python(from_csv(schema, str(value))[0]) == value

    check()
