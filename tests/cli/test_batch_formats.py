"""A batch with every type of cell starts the same runs, however it was saved."""

import csv
import enum
import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from ledgerflow import Workflow, step
from ledgerflow.models.values import payloads
from tests.support.command import Command
from tests.support.spreadsheets import Formatted, saved, workbook

ID = "123e4567-e89b-42d3-a456-426614174000"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(BaseModel):
    zip: str


class Order(BaseModel):
    customer: str = Field(alias="customerName")
    count: int
    share: float = 1.0
    price: Decimal | None = None
    rush: bool = False
    due: date | None = None
    placed: datetime | None = None
    opens: time | None = None
    takes: timedelta | None = None
    id: UUID | None = None
    size: Size = Size.SMALL
    tier: Literal[1, 2] = 1
    tags: list[str] = []
    address: Address | None = None


@step
def received(customer: str, price: Decimal | None, takes: timedelta | None) -> str:
    return f"{customer}: {price}, {takes}"


orders = Workflow("orders", input=Order, steps=[received])

NAME = 'Zoë "Z", Ltd;\nLeeds'
FULL = Order(
    customerName=NAME,
    count=1200,
    share=0.125,
    price=Decimal("1234.50"),
    rush=True,
    due=date(2031, 3, 4),
    placed=datetime(2031, 12, 24, 21, 5),
    opens=time(9),
    takes=timedelta(hours=26, minutes=30),
    id=UUID(ID),
    size=Size.LARGE,
    tier=2,
    tags=["a", "b"],
    address=Address(zip="01234"),
)
HEADER = "Customer Name|Count|Share|Price|Rush|Due|Placed|Opens|Takes|ID|Size|Tier|Tags|Address.Zip".split("|")  # noqa: SIM905


def table(*cells):
    """`cells` are those from Count to Takes, which each locale writes in its own way."""
    return [HEADER, [NAME, *cells, ID.upper(), "Large", "2", '["a", "b"]', "01234"], ["007", "1", *[""] * 12]]


def as_csv(cells, encoding="utf-8", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(table(*cells.split("|")))
    return text.getvalue().encode(encoding)


def as_typed_workbook():
    amounts = [Formatted(1200, "#,##0"), Formatted(0.125, "0.0%"), Formatted(1234.5, "#,##0.00")]
    lines = table(*amounts, True, FULL.due, FULL.placed, FULL.opens, FULL.takes)
    lines[1][11], lines[1][13], lines[2][:2] = 2, Formatted(1234, "00000"), (Formatted(7, "000"), 1.0)
    return saved(workbook(Notes=[["Orders of March"]], Orders=lines))


ISO = "1200|0.125|1234.50|true|2031-03-04|2031-12-24T21:05:00|09:00:00|P1DT2H30M"
PANDAS = "1200.0|0.125|1234.50|True|2031-03-04 00:00:00|2031-12-24 21:05:00|09:00:00|1 days 02:30:00"
US = "1,200|12.5%|1,234.50|TRUE|3/4/2031|12/24/2031 9:05 PM|9:00 AM|26:30:00"
GERMAN = "1.200|12,5%|1.234,50|WAHR|04.03.2031|24.12.2031 21:05|09:00|26:30:00"
FRENCH = "1\u202f200|12,5\xa0%|1\u202f234,50|VRAI|4 Mar 2031|24/12/2031 21:05|09:00|26:30:00"
CHINESE = "1200|12.50%|1234.50|TRUE|2031年3月4日|2031/12/24 21:05|9:00|26:30:00"
US_OPTIONS, GERMAN_OPTIONS = "--decimal-mark point --date-order mdy", "--decimal-mark comma --date-order dmy"
WAYS = {
    "quoted.csv": (as_csv(ISO, quoting=csv.QUOTE_ALL), ""),
    "pandas.csv": (as_csv(PANDAS, lineterminator="\n"), ""),
    "old-mac.csv": (as_csv(ISO, lineterminator="\r"), ""),
    "us-utf8.csv": (as_csv(US, "utf-8-sig"), US_OPTIONS),
    "us-unicode.txt": (as_csv(US, "utf-16", delimiter="\t"), f"{US_OPTIONS} --format csv --encoding utf-16"),
    "german.csv": (as_csv(GERMAN, "cp1252", delimiter=";"), f"{GERMAN_OPTIONS} --encoding cp1252"),
    "french.csv": (as_csv(FRENCH, delimiter=";"), ""),
    "chinese.csv": (as_csv(CHINESE, "gb18030"), "--encoding gb18030"),
    "typed.xlsx": (as_typed_workbook(), ""),
    "typed-in-germany.xlsx": (as_typed_workbook(), GERMAN_OPTIONS),
    "text.xlsx": (saved(workbook(Orders=table(*ISO.split("|")))), ""),
}


@pytest.fixture
def start(kit, ledgerflow_database_url, tmp_path):
    kit.register(orders)

    def start(name, data, options=""):
        (tmp_path / name).write_bytes(data)
        return Command(ledgerflow_database_url).json("start", "orders", "--input", tmp_path / name, *options.split())

    return start


def test_every_way_of_saving_starts_the_same_runs(start, kit):
    ids = [row["id"] for row in start("iso.csv", as_csv(ISO))]
    kit.drain()
    runs = [kit.client.run(id) for id in ids]
    assert [Order.model_validate(run.input()) for run in runs] == [FULL, Order(customerName="007", count=1)]
    assert runs[0].result() == f"{NAME}: 1234.50, 1 day, 2:30:00"
    assert {name: [row["id"] for row in start(name, *way)] for name, way in WAYS.items()} == dict.fromkeys(WAYS, ids)


@pytest.mark.parametrize("options", ["", "--key-column customerName"])
def test_a_row_that_0_1_0_started_is_not_started_again(start, kit, options):
    stored = {"customerName": "Ana", "count": 1, "placed": "2031-12-24 09:00", "id": ID.upper()}
    run = kit.client.start("orders", stored, key="Ana" if options else f"row-{payloads.digest(stored)}-1")
    text = f"customerName,count,placed,id\nAna,1,2031-12-24 09:00,{ID.upper()}\nBen,1,2031-12-24 09:00,\n"
    ana, ben = start("a.csv", text.encode(), options)
    assert (ana["id"], ana["new"], ben["new"]) == (run.id, False, True)
