"""Splits CSV text into a header and rows of cells."""

import csv
import io
from collections.abc import Iterator

from ledgerflow.batches import tables
from ledgerflow.batches.records import Contents
from ledgerflow.batches.tables import HEADER_WITHIN, Line, Table
from ledgerflow.batches.text import MAX_FILE_BYTES, Source
from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.phrases import phrase

SEPARATORS = ",;\t|"


def read(source: Source, table: Table) -> Contents:
    csv.field_size_limit(MAX_FILE_BYTES)
    contents = Contents(source.name)
    top = source.text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]

    def matches(candidate: tuple[int, str]) -> int:
        return table.matches(top[candidate[0]][:100_000].split(candidate[1]))

    above, separator = max(((above, mark) for above in range(len(top)) for mark in SEPARATORS), key=matches)
    if not matches((above, separator)):
        raise table.no_header(source.name)
    if any(tables.plain(line) not in ("", "sep") for line in top[:above]):
        contents.notes.append(
            phrase("{place} is the header. What is above it was left out.", place=contents.place(above + 1))
        )
    rows = _rows(source, separator, above)
    _, header = next(rows)
    # Where the decimal mark is a comma, spreadsheets separate cells with something else.
    point_expected = separator == "," and len(header) > 1
    lines = _aligned(contents, header, rows, separator)
    contents.records = table.records(contents, header, lines, point_expected=point_expected)
    return contents


def _rows(source: Source, separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    text = io.StringIO(source.text.split("\n", above)[-1])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for row in reader:
            if any(cells := [cell.removeprefix("\ufeff").strip() for cell in row]):
                yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        remedy = phrase('Close each quoted cell, and write a quote inside one as "".')
        raise InvalidInput(
            phrase(
                "Line {number} of {name} is not valid CSV ({error}). {remedy}",
                number=number,
                name=source.name,
                error=error,
                remedy=remedy,
            )
        ) from None


def _aligned(
    contents: Contents, header: list[str], rows: Iterator[tuple[int, list[str]]], separator: str
) -> Iterator[Line]:
    """A row with too few or too many cells may have its values under the wrong titles."""
    named = max(place for place, title in enumerate(header, 1) if title)
    remedy = phrase(
        "Give every column a cell, and put double quotes around text that holds {separator}.", separator=repr(separator)
    )
    for number, cells in rows:
        if len(cells) < named or any(cells[len(header) :]):
            problem = phrase(
                "{place} has {cells} cells, but the header has {named}.",
                place=contents.place(number),
                cells=len(cells),
                named=named,
            )
            yield number, InvalidInput(phrase("{problem} {remedy}", problem=problem, remedy=remedy))
        else:
            yield number, cells
