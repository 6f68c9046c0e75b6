"""Writes a table as an .xlsx workbook, in which text is always text. What exceeds Excel's limits goes on beside it."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO, Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from ledgerflow.common.errors import PayloadTooLarge
from ledgerflow.results.columns import Cell

SHEET_NAME = "Results"
SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
CELL_UNITS = 32_767  # Of UTF-16, in which an emoji takes two.
COLUMN_WIDTH = 20


def write(file: IO[bytes], table: Callable[[], Iterator[list[Cell]]]) -> None:
    """`table` gives the header and then the rows, afresh each time."""
    spans = _spans(table())
    if sum(spans) > SHEET_COLUMNS:
        raise PayloadTooLarge(f"These results need more than a sheet's {SHEET_COLUMNS:,} columns. Write them as jsonl.")
    rows = table()
    header: list[Cell] = [
        _pieces(f"{title}" if part == 1 else f"{title} (part {part})")[0]
        for title, span in zip(next(rows), spans, strict=True)
        for part in range(1, span + 1)
    ]
    if len(header) > len(spans):
        rows = (_spread(row, spans) for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True, "tmpdir": folder})
        _add_sheet(book, SHEET_NAME, header, islice(rows, SHEET_ROWS - 1))
        for first in rows:
            name = f"{SHEET_NAME} {len(book.worksheets()) + 1}"
            _add_sheet(book, name, header, chain([first], islice(rows, SHEET_ROWS - 2)))
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _add_sheet(book: Any, name: str, header: list[Cell], rows: Iterator[list[Cell]]) -> None:
    sheet = book.add_worksheet(name)
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(header) - 1, COLUMN_WIDTH)
    # The prefix keeps a cell as text after someone has edited it, too.
    title, text = book.add_format({"bold": True, "quote_prefix": True}), book.add_format({"quote_prefix": True})
    number = 0
    for number, row in enumerate(chain([header], rows)):
        look = text if number else title
        for place, cell in enumerate(row):
            if isinstance(cell, str):
                if cell.startswith("<r>") and cell.endswith("</r>"):  # XlsxWriter would take this for its own XML.
                    sheet.write_rich_string(number, place, cell[0], cell[1], cell[2:], look)
                elif cell:
                    sheet.write_string(number, place, cell, look)
            elif cell is not None:
                (sheet.write_boolean if isinstance(cell, bool) else sheet.write_number)(number, place, cell)
    sheet.autofilter(0, 0, number, len(header) - 1)


def _spans(rows: Iterator[list[Cell]]) -> list[int]:
    """How many cells each column's longest text needs."""
    spans = [1] * len(next(rows))
    for row in rows:
        for place, cell in enumerate(row):
            if isinstance(cell, str) and len(cell) > CELL_UNITS // 2:
                spans[place] = max(spans[place], len(_pieces(cell)))
    return spans


def _spread(row: list[Cell], spans: list[int]) -> list[Cell]:
    cells: list[Cell] = []
    for cell, span in zip(row, spans, strict=True):
        pieces = _pieces(cell) if span > 1 and isinstance(cell, str) else [cell]
        cells += [*pieces, *[None] * (span - len(pieces))]
    return cells


def _pieces(text: str) -> list[str]:
    pieces, start = [], 0
    while start < len(text):
        units = text[start : start + CELL_UNITS].encode("utf-16-le")[: 2 * CELL_UNITS]
        pieces.append(units.decode("utf-16-le", "ignore"))  # Half of a pair is left for the next piece.
        start += len(pieces[-1])
    return pieces or [""]
