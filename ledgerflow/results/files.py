"""Hands results to the writer of a format."""

import csv
import io
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Literal, get_args

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.documents.results import Result
from ledgerflow.results.columns import MOST_DIGITS, Cell, Columns

Format = Literal["csv", "xlsx", "jsonl"]
FORMATS: tuple[Format, ...] = get_args(Format)
MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "jsonl": "application/jsonl",
}
# What a spreadsheet would run, or else turn into a number with other digits.
_FORMULA = r"[\t\r]|\s*(?!-\d+(\.\d+)?\Z)[-=+@＝＋－＠]"
_LOSES_DIGITS = rf"\s*-?(0\d+(\.\d+)?|\d{{{MOST_DIGITS + 1},}}|\d+(\.\d+)?[eE][-+]?\d+)\s*\Z"
# Text that already looks marked gets another mark, so that `unmarked` gives it back as it was.
_NEEDS_MARK = re.compile(f"'*(?:{_FORMULA}|{_LOSES_DIGITS})", re.ASCII)


def format_of(name: object, given: str | None) -> Format:
    wanted = given or Path(str(name)).suffix[1:].lower().replace("ndjson", "jsonl")
    for format_ in FORMATS:
        if wanted == format_:
            return format_
    raise InvalidInput("Results are written as csv, xlsx or jsonl. End the file's name with one, or give the format.")


def save(path: Path, format_: Format, results: Iterable[Result], columns: Columns) -> int:
    """The file appears only once it is whole, so a failure leaves an earlier one as it was."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                return write(file, format_, results, columns)
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ledgerflow-") as folder:
            with (part := Path(folder, "results")).open("wb") as file:
                count = write(file, format_, results, columns)
            if path.exists():
                part.chmod(path.stat().st_mode)
            os.replace(part, path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {str(path)[:200]}: {error.strerror}. Choose another place.") from None
    return count


def write(file: IO[bytes], format_: Format, results: Iterable[Result], columns: Columns) -> int:
    """Returns how many there were."""
    if format_ == "jsonl":
        return _write_lines(file, results)
    # The last result may need a column of its own, so all are put aside until the header is known.
    with tempfile.TemporaryFile() as aside:
        count = _write_lines(aside, map(columns.make_room, results))

        def rows() -> Iterator[list[Cell]]:
            aside.seek(0)
            return columns.rows(map(json.loads, aside))

        if format_ == "csv":
            _write_csv(file, rows())
        else:
            from ledgerflow.results import workbooks  # XlsxWriter is slow to import.

            workbooks.write(file, rows)
    return count


def _write_lines(file: IO[bytes], results: Iterable[Result]) -> int:
    count, encode = 0, json.JSONEncoder(ensure_ascii=False).encode
    for result in results:
        line = encode(result)
        if not line.isascii():  # Some readers end a line at these too.
            line = line.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
        file.write(f"{line}\n".encode(errors="backslashreplace"))  # A lone surrogate becomes its JSON escape.
        count += 1
    return count


def _write_csv(file: IO[bytes], rows: Iterable[list[Cell]]) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # Without the BOM, Excel takes it for the local encoding.
    # Where cells are separated by semicolons, unquoted text would be split at one, and its rest could be a formula.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_csv_cell, row) for row in rows)
    text.detach()


def unmarked(cell: str) -> str:
    """A cell's text without the apostrophe that writing it as CSV added."""
    return cell[1:] if cell.startswith("'") and _NEEDS_MARK.match(cell) else cell


def _csv_cell(cell: Cell) -> Cell:
    """CSV has no types, so an apostrophe is the only way to keep such a cell as text."""
    if isinstance(cell, str):
        return f"'{cell}" if _NEEDS_MARK.match(cell) else cell
    return str(cell).lower() if isinstance(cell, bool) else cell
