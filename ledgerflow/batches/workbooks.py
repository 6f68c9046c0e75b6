"""Finds the sheet and the header of an .xlsx workbook, and gives the rows below it."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any
from zipfile import ZipFile

import openpyxl

from ledgerflow.batches import text
from ledgerflow.batches.records import Contents, Options
from ledgerflow.batches.tables import HEADER_WITHIN, Line, Table
from ledgerflow.batches.workbook_cells import Cells
from ledgerflow.common.errors import InvalidInput, suggest
from ledgerflow.common.phrases import phrase
from ledgerflow.results.workbooks import SHEET_NAME

# It warns of what it would lose if it saved the workbook.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


@dataclass(frozen=True)
class _Header:
    sheet: Any
    number: int
    titles: list[str]
    is_first: bool


def read(name: str, data: bytes, table: Table, options: Options) -> Contents:
    with _reading(name):
        with ZipFile(io.BytesIO(data)) as archive:
            text.check_size(f"{name}, once unpacked,", sum(part.file_size for part in archive.infolist()))
            # openpyxl reports this flag as set where it is absent.
            settings = b"".join(archive.read(part) for part in archive.namelist() if part.endswith("workbook.xml"))
            stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
        sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, keep_links=False).worksheets
        header = _choose(name, sheets, table, options.sheet)
    contents = Contents(
        name if len(sheets) == 1 else phrase("sheet {sheet} of {name}", sheet=repr(header.sheet.title), name=name),
        "Row",
    )
    contents.file_name = name
    if len(sheets) > 1 and options.sheet is None:
        contents.notes.append(phrase("Only {name} was read.", name=contents.name))
    if not header.is_first:
        contents.notes.append(
            phrase("{place} is the header. What is above it was left out.", place=contents.place(header.number))
        )
    lines = _lines(contents, Cells(header.sheet, stale=stale), header, table, options)
    # Another sheet of results was CSV before, whose text has the marks that CSV needs.
    is_marked = header.sheet.title.partition(" ")[0] != SHEET_NAME
    contents.records = table.records(contents, header.titles, lines, is_marked=is_marked)
    return contents


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except Exception:  # A damaged file gives errors of any type, and their text may quote a cell.
        raise InvalidInput(
            phrase(
                "{name} is not an .xlsx workbook, or is damaged or has a password. Open it in a spreadsheet, and "
                'save it as .xlsx with no password, or as "CSV UTF-8".',
                name=name,
            )
        ) from None


def _choose(name: str, sheets: list[Any], table: Table, wanted: str | None) -> _Header:
    """The header of the wanted sheet, or else of the one visible sheet that has the input's columns."""
    if wanted is None:
        candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    elif not (candidates := [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]):
        titles = [sheet.title for sheet in sheets]
        raise InvalidInput(
            phrase(
                "{name} has no sheet {sheet}. {hint}",
                name=name,
                sheet=repr(wanted[:80]),
                hint=suggest(wanted[:80], titles, "sheets"),
            )
        )
    headers = [header for sheet in candidates if (header := _header(sheet, table))]
    if not headers:
        raise table.no_header(name)
    complete = [header for header in headers if not table.missing(header.titles)]
    if len(complete) > 1:
        listed = ", ".join(repr(header.sheet.title) for header in complete[:20])
        raise InvalidInput(
            phrase(
                "Several sheets of {name} have the input's columns: {listed}. Choose one with --sheet.",
                name=name,
                listed=listed,
            )
        )
    return max(complete or headers, key=lambda header: table.matches(header.titles))


def _header(sheet: Any, table: Table) -> _Header | None:
    top = islice(Cells(sheet, stale=False).rows(), HEADER_WITHIN)
    rows = [_Header(sheet, number, cells, index == 0) for index, (number, cells, _) in enumerate(top)]
    best = max(rows, key=lambda row: table.matches(row.titles), default=None)
    return best if best and table.matches(best.titles) else None


def _lines(contents: Contents, cells: Cells, header: _Header, table: Table, options: Options) -> Iterator[Line]:
    hidden_rows, last = 0, header.number
    with _reading(contents.name):
        for last, row, hidden in cells.rows():
            if last <= header.number:
                continue
            if hidden and options.hidden_rows is None:
                raise InvalidInput(
                    phrase(
                        "{place} is hidden or filtered out. "
                        "Say whether such rows start runs, with --hidden-rows include "
                        "or --hidden-rows skip.",
                        place=contents.place(last),
                    )
                )
            if hidden and options.hidden_rows == "skip":
                hidden_rows += 1
            else:
                yield last, row
    if hidden_rows:
        contents.notes.append(
            phrase(
                "Hidden rows of {name} that were left out: {hidden_rows}.", name=contents.name, hidden_rows=hidden_rows
            )
        )
    # A merged cell seems to fill all of its rows, but only the first holds the value.
    for merged in cells.merged_cells.mergeCell if cells.merged_cells else ():
        titles = header.titles[merged.min_col - 1 : merged.max_col]
        if header.number < merged.min_row < min(merged.max_row, last) and any(map(table.reads, titles)):
            problem = phrase(
                "{place}: the cells {cells} are merged.", place=contents.place(merged.min_row), cells=merged.coord
            )
            yield (
                merged.min_row,
                InvalidInput(phrase("{problem} Unmerge them, and give each row its value.", problem=problem)),
            )
