"""Reads numbers as people and spreadsheets write them. A ValueError says what is wrong with the cell."""

import math
import re
import unicodedata
from decimal import Decimal

from ledgerflow.batches.records import DecimalMark
from ledgerflow.common.phrases import phrase

SHEET_DIGITS = 15  # All that a spreadsheet keeps of a number.

_DIGITS = re.compile(r"-?(0|[1-9]\d{0,99})(\.(\d{1,2}|\d{4,100}))?", re.ASCII)  # Means the same everywhere.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '’])(?:(?:\d{3}\1)*|(?:\d\d\1)+)\d{3}((?!\1)[.,]\d+)?")
_SHORTENED = re.compile(r"[+-]?\d(\.\d{1,5})?E\+(1[1-9]|[2-9]\d)")  # How a spreadsheet shows 12 digits or more.
_NAME_THE_MARK = phrase("Give the file's decimal mark, with --decimal-mark point or --decimal-mark comma")


class NotANumber(ValueError):
    pass


class SheetNumber(str):
    """A workbook's numeric cell, as text with a decimal point. `value` is the number that the workbook holds."""

    value: float


def refuse_lost_digits(cell: str) -> None:
    if isinstance(cell, SheetNumber) and abs(cell.value) >= 10**SHEET_DIGITS:
        raise ValueError(
            phrase(
                "is a number of over {digits} digits, and a spreadsheet turns the rest into zeros. Format the "
                "column as Text, and enter it again",
                digits=SHEET_DIGITS,
            )
        )


class Numbers:
    """Reads the numbers of one file. With `point_expected`, 1.234 is a fraction unless the file has decimal commas."""

    def __init__(self, mark: DecimalMark | None, *, point_expected: bool) -> None:
        self._mark = mark and {"point": ".", "comma": ","}[mark]
        self._point_expected = point_expected
        self._relied_on_point = self._saw_comma = False

    def integer(self, cell: str) -> int:
        refuse_lost_digits(cell)
        digits = self._digits(cell, whole=True)
        if not cell.endswith("%") and (whole := re.fullmatch(r"([+-]?\d{1,100})(\.0*)?", digits)):
            return int(whole[1])
        raise ValueError("must be a whole number, written out in full")

    def real(self, cell: str) -> float:
        number = float(cell.value if isinstance(cell, SheetNumber) else self._digits(cell))
        if not math.isfinite(number):
            raise ValueError("is too large for a float")
        return number

    def decimal(self, cell: str) -> str:
        """As text, which keeps every digit."""
        refuse_lost_digits(cell)
        digits = self._digits(cell)
        if _SHORTENED.fullmatch(digits):
            raise ValueError("was shortened by a spreadsheet, as in 1.23457E+11. Write it out in full")
        return format(Decimal(digits), "f")

    def _digits(self, cell: str, *, whole: bool = False) -> str:
        """With a decimal point, and no grouping."""
        if self._mark != "," and _DIGITS.fullmatch(cell):
            return cell
        # Not for superscripts, or 10² would become 102.
        text = "".join(c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in cell)
        text = re.sub(r"^\((.*)\)$", r"-\1", text.replace("\N{MINUS SIGN}", "-"))
        digits = text.removesuffix("%").rstrip()
        if not isinstance(cell, SheetNumber):
            digits = self._with_point(digits, whole=whole)
        if not _NUMBER.fullmatch(digits):
            raise NotANumber("must be a number such as 1234.5, with no unit or currency sign")
        if text.endswith("%"):
            sign, figures, exponent = Decimal(digits).as_tuple()
            return format(Decimal((sign, figures, int(exponent) - 2)), "f")
        return digits

    def _with_point(self, text: str, *, whole: bool) -> str:
        if either := _EITHER.fullmatch(text):
            if self._mark:
                return text.replace(either[1], "." if either[1] == self._mark else "")
            if whole or either[1] == "," or not self._point_expected or self._saw_comma:
                raise ValueError(
                    phrase(
                        "is ambiguous: its mark may group thousands or start decimals. {remedy}", remedy=_NAME_THE_MARK
                    )
                )
            self._relied_on_point = True
            return text
        if grouped := _GROUPED.fullmatch(text):
            text = (
                text if grouped[1] == "." and text.count(".") == 1 and not grouped[2] else text.replace(grouped[1], "")
            )
        digits = text.replace(",", ".")
        if "." in digits and _NUMBER.fullmatch(digits):
            self._check_mark("," if "," in text else ".")
        return digits

    def _check_mark(self, mark: str) -> None:
        if self._mark not in (None, mark):
            raise ValueError(
                phrase(
                    "has the decimal mark {mark}, but the file's was given as {given}",
                    mark=repr(mark),
                    given=repr(self._mark),
                )
            )
        if mark == ",":
            self._saw_comma = True
            if self._relied_on_point:
                raise ValueError(
                    phrase(
                        "has a decimal comma, so an earlier number like 1.234 is ambiguous. {remedy}",
                        remedy=_NAME_THE_MARK,
                    )
                )
