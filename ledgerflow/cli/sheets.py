"""Reads a CSV file as inputs for a workflow. The input's field names tell which line is the header."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ledgerflow.cli import cells, output
from ledgerflow.cli.cells import Field
from ledgerflow.cli.files import MAX_FILE_BYTES, Source
from ledgerflow.models.errors import InvalidInput, suggest
from ledgerflow.models.schemas import Schema

SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # Lines.
_TOTALS = ("total", "totals", "grandtotal", "sum", "合计", "总计")
_AMOUNT = re.compile(r"-?\d{1,30}(\.\d+)?")


def rows(source: Source, schema: Schema, extra: Sequence[str]) -> Iterator[tuple[int, dict[str, Any] | InvalidInput]]:
    """Each row's line, with its input or what is wrong with it. `extra` names columns that are kept as text."""
    csv.field_size_limit(MAX_FILE_BYTES)
    known = {name: Field((name,), [{}]) for name in extra} | {field.name: field for field in cells.fields(schema)}
    above, separator = _find_header(source, known)
    records = _records(source, separator, above)
    _, header = next(records)
    columns = _columns(source, header, known, open_ended=schema.get("additionalProperties") is not False)
    named = max(place for place, field in enumerate(columns, 1) if field)
    sums: defaultdict[str, float] = defaultdict(float)
    for number, record in records:
        if record == header:  # Files that were joined.
            continue
        where = f"Line {number} of {source.name}"
        if len(record) < named or any(record[len(header) :]):
            remedy = f"Give every column a cell, and put double quotes around text that holds {separator!r}."
            yield number, InvalidInput(f"{where} has {len(record)} cells, but the header has {named}. {remedy}")
            continue
        try:
            data = _input(record, columns, separator)
            _refuse_totals(record, data, sums)
            yield number, data
        except ValueError as error:
            yield number, InvalidInput(f"{where}: {error}.")


def _refuse_totals(record: list[str], data: dict[str, Any], sums: defaultdict[str, float]) -> None:
    """A row of totals fits the schema, and would start a run for the sum of all the others."""
    amounts = {name: float(value) for name, value in data.items() if _AMOUNT.fullmatch(str(value))}
    adds_up = any(name in sums and math.isclose(amount, sums[name]) for name, amount in amounts.items())
    if adds_up and any(_plain(cell[:40]) in _TOTALS for cell in record):
        raise ValueError("this is a row of totals. Delete it, or if it is an input, give the batch as JSON Lines")
    for name, amount in amounts.items():
        sums[name] += amount


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _find_header(source: Source, known: dict[str, Field]) -> tuple[int, str]:
    """How many lines lie above the header, and its separator."""
    names, lines = set(map(_plain, known)), source.text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]

    def matches(candidate: tuple[int, str]) -> int:
        return len(names.intersection(map(_plain, lines[candidate[0]][:100_000].split(candidate[1]))))

    above, separator = max(((above, mark) for above in range(len(lines)) for mark in SEPARATORS), key=matches)
    if not matches((above, separator)):
        raise InvalidInput(f"{source.name} has no header that names the input's fields: {', '.join(known)}. Add one.")
    if any(map(_plain, lines[:above])):
        output.note(f"The header of {source.name} is on line {above + 1}. What is above it was left out.")
    return above, separator


def _records(source: Source, separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    text = io.StringIO(source.text.split("\n", above)[-1])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for record in reader:
            if any(record := [cell.removeprefix("\ufeff").strip() for cell in record]):
                yield number, record
            number = above + reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close each quoted cell, and write a quote inside one as "".'
        raise InvalidInput(f"Line {number} of {source.name} is not valid CSV ({error}). {remedy}") from None


def _columns(source: Source, header: list[str], known: dict[str, Field], *, open_ended: bool) -> list[Field | None]:
    by_plain = {_plain(name): field for name, field in known.items()}
    columns = [(known.get(title) or by_plain.get(_plain(title))) if title else None for title in header]
    for place, title in enumerate(header):
        if title and columns[place] is None:
            if not open_ended:
                raise InvalidInput(
                    f"The column {title[:80]!r} of {source.name} is no field of the input. "
                    f"{suggest(title[:80], known, 'fields')} To leave it out, use --ignore-column."
                )
            columns[place] = Field((title,), [{}])
    paths: set[tuple[str, ...]] = set()
    for field in sorted(filter(None, columns), key=lambda field: len(field.path)):
        if any(field.path[:length] in paths for length in range(1, len(field.path) + 1)):
            raise InvalidInput(f"Two columns of {source.name} fill {field.name!r}. Remove one.")
        paths.add(field.path)
    filled = {path[0] for path in paths}
    if missing := [name for name, field in known.items() if field.required and name not in filled]:
        raise InvalidInput(f"{source.name} has no column {missing[0]!r}, which the input requires. Add it.")
    return columns


def _input(record: list[str], columns: list[Field | None], separator: str) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for place, (cell, field) in enumerate(zip(record, columns, strict=False), 1):
        if field is None:
            if cell:
                raise ValueError(f"column {place} has a value but no name. Name it in the header, or delete it")
        elif cell:
            target = data
            for name in field.path[:-1]:
                target = target.setdefault(name, {})
            try:
                target[field.path[-1]] = cells.convert(cell, field, separator)
            except ValueError as error:
                raise ValueError(f"{field.name!r} {error}") from None
        elif field.required:
            if not field.nullable:
                raise ValueError(f"{field.name!r} is empty, but the input requires it")
            data[field.name] = None
    return data
