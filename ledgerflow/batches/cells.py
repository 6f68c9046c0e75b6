"""Turns a cell into the type that its field asks for. Every cell of a CSV file or a workbook comes through here."""

import json
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from ledgerflow.batches import fields, json_files, numbers, times
from ledgerflow.batches.fields import Field
from ledgerflow.batches.numbers import Numbers
from ledgerflow.batches.records import DateOrder
from ledgerflow.common.phrases import joined, phrase, said
from ledgerflow.models.values import payloads, redaction, schemas
from ledgerflow.models.values.schemas import Schema

# Raises ValueError, whose text says what is wrong and what to do. It never quotes the cell, which may be secret.
Reader = Callable[[str], Any]

# A spreadsheet saves TRUE and FALSE in its own language.
_TRUE = "true t yes y on 1 wahr vrai verdadero verdadeiro vero waar 是"
_FALSE = "false f no n off 0 falsch faux falso onwaar 否"
_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_decode_json = json.JSONDecoder(object_pairs_hook=json_files.unique_keys, parse_float=payloads.read_float).decode


class Unreadable(str):
    """A cell that has no value, such as a workbook's #DIV/0!. The text says why, and what to do."""


class Column:
    """Reads the cells of one field."""

    def __init__(self, field: Field, root: Schema, amounts: Numbers, order: DateOrder | None) -> None:
        self.field = field
        forms = [form for form in field.forms if form.get("type") != "null"]
        choices = [choice for form in forms for choice in _choices(form)]
        others = [form for form in forms if not _choices(form)]
        kinds = {_kind(form) for form in others}
        if "decimal" in kinds:
            kinds.discard("number")  # The other half of a Decimal's schema.
        if "number" in kinds:
            kinds.discard("integer")  # Or 2 and 2.0, which a spreadsheet does not tell apart, would be two inputs.
        # In the order that they are tried in a union.
        by_kind: dict[str, Reader] = {
            "boolean": _truth,
            "integer": amounts.integer,
            "decimal": amounts.decimal,
            "number": amounts.real,
            "date": partial(times.read_date, order=order),
            "date-time": partial(times.read_datetime, order=order),
            "time": times.read_time,
            "duration": times.read_duration,
            "uuid": _uuid,
            "json": partial(_json, schema=redaction.narrow(root, field.path)),
        }
        self._readers: list[Reader] = [partial(_choice, choices=choices, amounts=amounts)] if choices else []
        if fields.may_be_decimal(others):
            self._readers.append(partial(_decimal_or_text, amounts=amounts))
        elif "text" in kinds or not forms:
            self._readers.append(_text)  # In `int | str`, 007 may be meant as text, and text loses nothing.
        else:
            self._readers += [reader for kind, reader in by_kind.items() if kind in kinds]
        self._respells = not choices and kinds != {"date"}

    def read(self, cell: str) -> Any:
        if isinstance(cell, Unreadable):
            raise ValueError(cell)
        problems = []
        for reader in self._readers:
            try:
                return reader(cell)
            except ValueError as error:
                problems.append(said(error))
        raise ValueError(joined(list(dict.fromkeys(problems)), phrase("; or it ")))

    def verbatim(self, cell: str, value: Any) -> Any:
        """The cell's part of `Record.verbatim`, given what `read` made of it."""
        if isinstance(value, list | dict):
            return json.loads(cell)
        return cell if self._respells and isinstance(value, str) else value


def _choices(form: Schema) -> list[Any]:
    return list(form.get("enum", [form["const"]] if "const" in form else []))


def _kind(form: Schema) -> str:
    type_, format_ = form.get("type"), form.get("format", "").rstrip("0123456789")  # uuid4 is a uuid.
    if type_ in ("array", "object"):
        return "json"
    if type_ in ("boolean", "integer", "number"):
        return str(type_)
    return format_ if format_ in ("decimal", "date", "date-time", "time", "duration", "uuid") else "text"


def _text(cell: str) -> str:
    numbers.refuse_lost_digits(cell)
    return str(cell)


def _decimal_or_text(cell: str, amounts: Numbers) -> str:
    try:
        return str(cell) if cell.isdigit() and not isinstance(cell, numbers.SheetNumber) else amounts.decimal(cell)
    except numbers.NotANumber:
        return str(cell)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _truth(cell: str) -> bool:
    if (truth := _TRUTH.get(_folded(cell))) is None:
        raise ValueError("must be true or false")
    return truth


def _choice(cell: str, choices: list[Any], amounts: Numbers) -> Any:
    for same in (str, _folded):
        if len(matches := [choice for choice in choices if same(str(choice)) == same(cell)]) == 1:
            return matches[0]
    for choice in choices:
        with suppress(ValueError):
            if isinstance(choice, int | float) and choice == (_truth if type(choice) is bool else amounts.real)(cell):
                return choice
    raise ValueError(
        phrase(
            "must be one of {choices}{more}",
            choices=", ".join(map(repr, choices[:20])),
            more=", ..." if len(choices) > 20 else "",
        )
    )


def _uuid(cell: str) -> str:
    try:
        return str(UUID(cell))
    except ValueError:
        raise ValueError("must be a UUID, such as 123e4567-e89b-42d3-a456-426614174000") from None


def _json(cell: str, schema: Schema) -> Any:
    with suppress(ValueError, RecursionError):
        value = _decode_json(cell)
        if isinstance(value, list | dict | None):
            return schemas.respelled(value, schema, "The input")
    raise ValueError('must be JSON with straight double quotes and no repeated key, such as ["a", "b"] or {"a": 1}')
