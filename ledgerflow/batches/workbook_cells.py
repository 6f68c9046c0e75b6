"""Streams a sheet's cells as text that means the same in every locale."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from ledgerflow.batches import text
from ledgerflow.batches.cells import Unreadable
from ledgerflow.batches.numbers import SHEET_DIGITS, SheetNumber

_ERROR = Unreadable("holds an error, such as #N/A or #DIV/0!. Fix its formula, or clear the cell")
_NOT_CALCULATED = Unreadable("holds a formula with no saved result. Recalculate the file in a spreadsheet, and save it")
_FORMAT_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')


class Cells(WorkSheetParser):
    """openpyxl's own parser. Its public rows do not tell a formula with no result from an empty cell, and leave out
    which rows are hidden and which cells are merged.

    With `stale`, the workbook asks to be recalculated: its writer put 0 where it had no result for a formula.
    """

    def __init__(self, sheet: Any, *, stale: bool) -> None:
        book = sheet.parent
        super().__init__(
            sheet._get_source(),
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        self._stale = stale
        self._number_format = cache(lambda style: ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format)

    def rows(self) -> Iterator[tuple[int, list[str], bool]]:
        """Each row that is not empty: its number, its cells, and whether it is hidden."""
        for number, found in self.parse():
            hidden = self.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true")
            if filled := {cell["column"]: cell["value"] for cell in found if cell["value"]}:
                yield number, [filled.get(column, "") for column in range(1, max(filled) + 1)], hidden

    def parse_cell(self, element: Element) -> Any:
        cell: Any = super().parse_cell(element)
        value = cell["value"]
        if cell["data_type"] == "e":
            cell["value"] = _ERROR
        elif element.find(FORMULA_TAG) is not None and not self._has_result(element):
            cell["value"] = _NOT_CALCULATED
        elif type(value) in (int, float):
            cell["value"] = _number(value, self._number_format(cell["style_id"] or 0))
        else:
            cell["value"] = _text(value)
        return cell

    def _has_result(self, formula: Element) -> bool:
        result = formula.findtext(VALUE_TAG)
        return not (self._stale and result == "0") if result else formula.get("t") in ("str", "inlineStr")


def _text(value: str | bool | date | time | timedelta | None) -> str:
    if isinstance(value, str):
        return text.with_newlines(unescape(value)).strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _number(value: float, number_format: str) -> SheetNumber:
    """With the zeros that its format shows, but never rounded to it."""
    width, places, percent = _padding(number_format)
    # Past these digits there is only the noise of binary arithmetic, as in 0.1 + 0.2.
    digits = Decimal(f"{abs(value):.{SHEET_DIGITS}g}")
    whole, _, fraction = format(digits.scaleb(2) if percent else digits, "f").partition(".")
    fraction = fraction.ljust(places, "0")
    number = SheetNumber(f"{'-' * (value < 0)}{whole.zfill(width)}{'.' * bool(fraction)}{fraction}{'%' * percent}")
    number.value = value
    return number


@lru_cache(maxsize=256)
def _padding(number_format: str) -> tuple[int, int, bool]:
    """The least digits that a format shows before and after the point, and whether it shows a percentage."""
    pattern = _FORMAT_LITERALS.sub("", number_format).partition(";")[0]
    if re.search(r"[eE][+-]|/", pattern):  # Scientific, or a fraction.
        return 0, 0, False
    whole, _, fraction = pattern.partition(".")
    return whole.count("0"), fraction.count("0"), "%" in pattern
