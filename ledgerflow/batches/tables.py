"""Turns the rows of a CSV file or a sheet into inputs. The input's field names tell which row is the header."""

import difflib
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ledgerflow.batches import earlier_results, fields
from ledgerflow.batches.cells import Column
from ledgerflow.batches.fields import Field
from ledgerflow.batches.numbers import Numbers
from ledgerflow.batches.records import Contents, Options, Record
from ledgerflow.common.errors import InvalidInput, suggest
from ledgerflow.common.phrases import phrase, said
from ledgerflow.models.values.schemas import Schema
from ledgerflow.results.files import unmarked

HEADER_WITHIN = 20  # Rows.
_TOTALS = ("total", "totals", "subtotal", "grandtotal", "sum", "summe", "gesamt", "合计", "总计")
_AMOUNT = re.compile(r"-?\d{1,30}(\.\d+)?")
_DELETE_IT = phrase("Delete it, or if it is an input, give the batch as JSON Lines")

Line = tuple[int, list[str] | InvalidInput]  # A row's number, and its trimmed cells or what is wrong with it.


def plain(name: str) -> str:
    """A title without the case, spaces and punctuation in which it may differ from its field's name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Table:
    """The columns that a file may have, and how their cells are read."""

    def __init__(self, schema: Schema, options: Options) -> None:
        self._schema, self._options = schema, options
        self._fields = fields.by_name(schema)
        if options.key_column:
            self._fields.setdefault(options.key_column, Field((options.key_column,), [{}]))
        for name in options.ignored:
            self._fields.setdefault(name, Field((name,), [{}]))
        self._required = [name for name, field in self._fields.items() if field.required and len(field.path) == 1]
        spellings = Counter(map(plain, self._fields))
        self._names = set(spellings)
        self._by_plain = {plain(name): field for name, field in self._fields.items() if spellings[plain(name)] == 1}
        for field in self._fields.values():
            for alias in {plain(".".join((*field.path[:-1], one))) for one in field.aliases} - self._names:
                self._names.add(alias)
                self._by_plain[alias] = field

    def matches(self, titles: Iterable[str]) -> int:
        """How many fields these titles name."""
        return len(self._names.intersection(filter(None, map(plain, titles))))

    def missing(self, titles: Iterable[str]) -> list[str]:
        """The required fields that these titles do not name."""
        filled = {field.path[0] for field in map(self._field, titles) if field}
        return [name for name in self._required if name not in filled]

    def reads(self, title: str) -> bool:
        """Whether the column with this title is part of the input."""
        field = self._field(title)
        return not self._is_ignored(field) if field else bool(title)

    def no_header(self, name: str) -> InvalidInput:
        return InvalidInput(
            phrase(
                "{name} has no header in its first {rows} rows that names the input's fields: {fields}. Add one.",
                name=name,
                rows=HEADER_WITHIN,
                fields=", ".join(self._fields) or "it has none",
            )
        )

    def records(
        self,
        contents: Contents,
        header: list[str],
        lines: Iterable[Line],
        *,
        point_expected: bool = False,
        is_marked: bool = True,
    ) -> Iterator[Record]:
        """A record for each of the lines below the header."""
        titles = list(filter(None, header))
        if added := earlier_results.added_columns(header, fields.by_name(self._schema)):
            contents.notes.append(phrase("{name} holds results, so only its input was read.", name=contents.name))
            status = min(added)
            added -= {place for place in added if header[place] == self._options.key_column}
            header = [self._input_title(title) for title in _without(header, added, is_marked)]
        amounts = Numbers(self._options.decimal_mark, point_expected=point_expected)
        columns = [
            field and Column(field, self._schema, amounts, self._options.date_order)
            for field in self._header_fields(contents, header)
        ]
        read = {place: column for place, column in enumerate(columns) if column and self.reads(header[place])}
        filled = (column.field.name for column in read.values())
        is_input = fields.by_name(self._schema).__contains__
        contents.fields = [name for name in filled if name != self._options.key_column or is_input(name)]
        totals = _Totals()
        for number, cells in lines:
            if isinstance(cells, InvalidInput):
                yield Record(number, cells)
                continue
            has_run = False
            try:
                if list(filter(None, cells)) == titles:
                    if len(titles) == 1:
                        raise ValueError(phrase("this is the header again. {remedy}", remedy=_DELETE_IT))
                    contents.notes.append(
                        phrase("{place} is the header again, and was left out.", place=contents.place(number))
                    )
                    continue
                if added:
                    has_run = any(map(earlier_results.may_have_worked, cells[status : status + 1]))
                    cells = _without(cells, added, is_marked)
                _refuse_unnamed(cells, header)
                data, verbatim = _input(cells + [""] * (len(header) - len(cells)), read)
                totals.add(cells, data)
                yield Record(number, data, verbatim, has_run)
            except ValueError as error:
                problem = phrase("{place}: {problem}.", place=contents.place(number), problem=said(error))
                yield Record(number, InvalidInput(problem), has_run=has_run)

    def _input_title(self, title: str) -> str:
        """Results put "input." before a field that has the name of one of their own columns."""
        return title if self._field(title) else title.removeprefix("input.")

    def _field(self, title: str) -> Field | None:
        return (self._fields.get(title) or self._by_plain.get(plain(title))) if title else None

    def _is_ignored(self, field: Field) -> bool:
        return field.name in self._options.ignored and field.name != self._options.key_column

    def _header_fields(self, contents: Contents, header: list[str]) -> list[Field | None]:
        name = contents.name
        found = [
            self._field(title) or (self._other_field(contents, title, header) if title else None) for title in header
        ]
        paths: set[tuple[str, ...]] = set()
        for field in sorted(filter(None, found), key=lambda field: len(field.path)):
            if any(field.path[:length] in paths for length in range(1, len(field.path) + 1)):
                raise InvalidInput(
                    phrase("Two columns of {name} fill {field}. Remove one.", name=name, field=repr(field.name))
                )
            if not self._is_ignored(field):
                paths.add(field.path)
        if missing := self.missing(header):
            raise InvalidInput(
                phrase(
                    "{name} has no column {field}, which the input requires. Add it.", name=name, field=repr(missing[0])
                )
            )
        return found

    def _other_field(self, contents: Contents, title: str, header: list[str]) -> Field:
        """For a column that names no field, which only some inputs allow."""
        models = fields.forms_of(self._schema, self._schema)
        forms = fields.forms_of(self._schema, *(model.get("additionalProperties", True) for model in models))
        unfilled = self._fields.keys() - {field.name for field in map(self._field, header) if field}
        problem = phrase(
            "The column {title} of {name} is no field of the input.", title=repr(title[:80]), name=contents.name
        )
        if not forms or difflib.get_close_matches(plain(title[:80]), map(plain, unfilled), cutoff=0.8):
            hint = suggest(title[:80], self._fields, "fields")
            raise InvalidInput(
                phrase("{problem} {hint} To leave it out, use --ignore-column.", problem=problem, hint=hint)
            )
        if not any("additionalProperties" in model for model in models):
            contents.notes.append(
                phrase("{problem} It is passed on as text, and the workflow may ignore it.", problem=problem)
            )
        return Field((title,), forms)


def _letter(place: int) -> str:
    """A column's name in a spreadsheet."""
    return (_letter(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def _without(cells: list[str], added: set[int], is_marked: bool) -> list[str]:
    """The input's part of a row of results. Each cell keeps its place, so that an error names the right column."""
    return ["" if place in added else unmarked(cell) if is_marked else cell for place, cell in enumerate(cells)]


def _refuse_unnamed(cells: list[str], header: list[str]) -> None:
    for place, cell in enumerate(cells):
        if cell and (place >= len(header) or not header[place]):
            raise ValueError(
                phrase(
                    "column {column} has a value but no name. Name it in the header, or delete it",
                    column=_letter(place),
                )
            )


def _input(cells: list[str], columns: dict[int, Column]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row's `data` and `verbatim`."""
    data: dict[str, Any] = {}
    verbatim: dict[str, Any] = {}
    # Empty cells go last, since those of a nested model matter only if another cell fills that model.
    for place, column in sorted(columns.items(), key=lambda item: not cells[item[0]]):
        cell, field = cells[place], column.field
        try:
            if cell:
                value = column.read(cell)
                _put(data, field.path, value)
                _put(verbatim, field.path, column.verbatim(cell, value))
            elif field.required and _has(data, field.path[:-1]):
                if not field.nullable:
                    raise ValueError("is empty, but the input requires it")
                _put(data, field.path, None)
                _put(verbatim, field.path, None)
        except ValueError as error:
            raise ValueError(
                phrase(
                    "in column {column}, {field} {problem}",
                    column=_letter(place),
                    field=repr(field.name),
                    problem=said(error),
                )
            ) from None
    return data, verbatim


def _put(data: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for name in path[:-1]:
        data = data.setdefault(name, {})
    data[path[-1]] = value


def _has(data: dict[str, Any], path: tuple[str, ...]) -> bool:
    return not path or (path[0] in data and _has(data[path[0]], path[1:]))


class _Totals:
    """A row of totals fits the schema, and would start a run for the sum of all the others."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._rows = 0

    def add(self, cells: list[str], data: dict[str, Any]) -> None:
        """Refuses the row if it is one."""
        amounts = {name: float(value) for name, value in data.items() if _AMOUNT.fullmatch(str(value))}
        adds_up = any(name in self._sums and math.isclose(amount, self._sums[name]) for name, amount in amounts.items())
        if adds_up and any(map(self._is_label, cells)):
            raise ValueError(phrase("this is a row of totals. {remedy}", remedy=_DELETE_IT))
        self._rows += 1
        for name, amount in amounts.items():
            self._sums[name] += amount

    def _is_label(self, cell: str) -> bool:
        """Such as "Total (2 orders)". Below a single row, that is likelier a name beside an equal amount."""
        words = cell[:40].split()
        starts = (" ".join(words[:count]) for count in (1, 2)) if self._rows > 1 else ()
        return any(plain(text) in _TOTALS for text in (cell[:40], *starts))
