"""Stands in for a shop's order and ticket systems, in the SQLite file that SHOP_DB names."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from ledgerflow import Fail

SAMPLE_DATA = """
CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, customer, item, cents, status);
CREATE TABLE IF NOT EXISTS records (key PRIMARY KEY, ticket, kind, text);
INSERT OR IGNORE INTO orders VALUES
    ('A-1', 'ana', 'Trail lamp', 2900, 'paid'),
    ('A-2', 'ana', 'Tent', 48000, 'paid'),
    ('B-1', 'ben', 'Boots, size 42', 12000, 'shipped');
"""


class Order(BaseModel):
    id: str
    item: str
    cents: int
    status: Literal["paid", "shipped", "refunded"]


class Policy(BaseModel):
    text: str = "Orders are refunded in full before shipping, and exchanged free of charge. Delivery takes 3 days."
    approval_above_cents: int = 10000


class Record(BaseModel):
    kind: Literal["refund", "exchange", "reply", "with_person"]
    text: str


class Shop:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(SAMPLE_DATA)

    def close(self) -> None:
        self._db.close()

    def orders(self, customer: str) -> list[Order]:
        return [Order(**row) for row in self._db.execute("SELECT * FROM orders WHERE customer = ?", [customer])]

    def policy(self) -> Policy:
        return Policy()

    def records(self, ticket: str) -> list[Record]:
        return [Record(**row) for row in self._db.execute("SELECT * FROM records WHERE ticket = ?", [ticket])]

    def write(self, key: str, ticket: str, record: Record) -> Record:
        """A key that was seen before changes nothing."""
        with self._db:
            self._add(key, ticket, record)
        return record

    def refund(self, key: str, ticket: str, order: str, cents: int) -> Record:
        """Checks the order again, since it may have shipped while the refund waited for approval."""
        record = Record(kind="refund", text=f"Refunded {cents / 100:.2f} euros for order {order}.")
        update = "UPDATE orders SET status = 'refunded' WHERE id = ? AND status = 'paid' AND ? BETWEEN 1 AND cents"
        with self._db:
            if self._add(key, ticket, record) and not self._db.execute(update, [order, cents]).rowcount:
                raise Fail("not_refundable", f"Order {order} cannot be refunded {cents} cents.")
        return record

    def _add(self, key: str, ticket: str, record: Record) -> bool:
        insert = "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)"
        return bool(self._db.execute(insert, [key, ticket, record.kind, record.text]).rowcount)


def open_shop() -> Iterator[Shop]:
    with contextlib.closing(Shop(os.environ.get("SHOP_DB", "shop.sqlite"))) as shop:
        yield shop
