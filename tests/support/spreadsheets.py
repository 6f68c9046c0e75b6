"""Makes workbooks for tests, including what openpyxl cannot write, and reads files as a batch does."""

import io
from dataclasses import dataclass
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl

from ledgerflow.batches import reading, rows
from ledgerflow.batches.records import Options


@dataclass
class Formatted:
    value: Any
    number_format: str


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for number, line in enumerate(lines, 1):
            for column, value in enumerate(line, 1):
                if isinstance(value, Formatted):
                    sheet.cell(number, column, value.value).number_format = value.number_format
                else:
                    sheet.cell(number, column, value)
    return book


def saved(book, edits=None):
    """The workbook's bytes, with each key of `edits` in its XML replaced by the value."""
    book.save(original := io.BytesIO())
    with ZipFile(original) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in (edits or {}).items():
        assert any(old in part for part in parts.values()), old
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with ZipFile(edited := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return edited.getvalue()


def read(name, data, schema, **options):
    """The file's inputs, and the notes about it."""
    contents = reading.read(name, data.encode() if isinstance(data, str) else data, schema, Options(**options))
    return [row.input for row in rows.checked(contents, schema, Options(**options))], contents.notes
