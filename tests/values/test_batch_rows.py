"""Headers and rows that people add to a batch file."""

import pytest
from pydantic import AliasChoices, BaseModel, Field

from ledgerflow import InvalidInput, Workflow
from ledgerflow.batches import reading, rows
from ledgerflow.batches.records import Options
from tests.support.helpers import node


class Order(BaseModel):
    name: str
    count: int = Field(validation_alias=AliasChoices("qty", "quantity"))


def counts(text):
    schema = Workflow("orders", input=Order, steps=node("a")).graph.input
    contents = reading.read("orders.csv", text.encode(), schema, Options())
    return [Order(**row.input).count for row in rows.checked(contents, schema, Options())]


@pytest.mark.parametrize("title", ["qty", "Quantity"])
def test_a_column_under_any_alias(title):
    assert counts(f"name,{title}\na,5\n") == [5]


def test_a_row_of_totals_with_more_in_its_label():
    with pytest.raises(InvalidInput, match=r"Line 4 .* row of totals"):
        counts("name,qty\na,5\nb,6\nTotal (2 orders),11\n")
    assert counts("name,qty\na,5\nTotal Wine,5\n") == [5, 5]
