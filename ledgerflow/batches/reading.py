"""Hands a file to the reader of its format."""

from pathlib import PurePath

from ledgerflow.batches import csv_files, json_files, text
from ledgerflow.batches.records import Contents, Format, Options
from ledgerflow.batches.tables import Table
from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.phrases import phrase
from ledgerflow.models.values.schemas import Schema

_FORMATS: dict[str, Format] = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
# The reader of workbooks tells how to convert those that it cannot read.
_FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers"), "xlsx")


def read(name: str, data: bytes, schema: Schema, options: Options) -> Contents:
    """The records in a file's bytes, with cells in the types that `schema` gives them."""
    text.check_size(name, len(data))
    format_ = options.format or _FORMATS.get(PurePath(name).suffix.lower(), "json")
    if format_ == "xlsx":
        from ledgerflow.batches import workbooks  # openpyxl is slow to import.

        return workbooks.read(name, data, Table(schema, options), options)
    if options.sheet or options.hidden_rows:
        raise InvalidInput(
            phrase(
                "--sheet and --hidden-rows are for workbooks, but {name} is read as {format}.",
                name=name,
                format=format_.upper(),
            )
        )
    other_remedy = phrase(", or give --encoding (such as cp1252 or utf-16), or for a workbook --format xlsx")
    source = text.decode(name, data, options.encoding, other_remedy=other_remedy)
    if format_ == "csv":
        return csv_files.read(source, Table(schema, options))
    return json_files.read(source, schema, lines=format_ == "jsonl")
