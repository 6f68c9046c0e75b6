"""Lays results out as a table: a column for each field of the input and of the output, as `address.zip`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ledgerflow.models.documents.results import Result
from ledgerflow.models.values.payloads import storable

Cell = str | int | float | bool | None
Path = tuple[str, ...]

MOST_DIGITS = 15  # A spreadsheet turns any more into zeros.
MOST_FIELDS = 500  # An object with more is a map whose keys are data, and goes in one cell as JSON.
MOST_COLUMNS = 2000
MAX_NESTING = 5
DETAILS = {  # The last columns of every table, each with its field of a result.
    "reason": "reason",
    "error": "error",
    "run_id": "id",
    "key": "key",
    "started_at": "created_at",
    "ended_at": "ended_at",
}


class _Field:
    def __init__(self) -> None:
        self.fields: dict[str, _Field] = {}
        self.has_value = False  # Somewhere it is not an object, so it needs a column even if it has fields.
        self.is_json = False

    def paths(self, path: Path) -> Iterator[tuple[Path, "_Field"]]:
        if self.has_value or not self.fields:
            yield path, self
        for name, field in self.fields.items():
            yield from field.paths((*path, name))


class Columns:
    """Show it every result with `make_room`, and then ask for their `rows`."""

    def __init__(self) -> None:
        self._parts = {"input": _Field(), "output": _Field()}
        self._count = 0
        self._workflows: set[str | None] = set()
        self._has_rows = False

    def expect(self, part: str, paths: Iterable[Sequence[str]]) -> None:
        """Fields of the "input" or the "output" that get columns in this order, even if no result has them."""
        for path in paths:
            value: Any = None
            for name in reversed(path):
                value = {name: value}
            self._add(self._parts[part], value, 0)

    def make_room(self, result: Result) -> Result:
        self._add(self._parts["input"], result["input"], 0)
        self._add(self._parts["output"], result["output"], 0)
        self._workflows.add(result["workflow"])
        self._has_rows |= result["row"] is not None
        return result

    def rows(self, results: Iterable[Result]) -> Iterator[list[Cell]]:
        """The header, and then a row for each."""
        inputs, outputs = (list(field.paths((part,))) for part, field in self._parts.items())
        details = DETAILS | ({"workflow": "workflow"} if len(self._workflows) > 1 else {})
        details |= {"row": "row"} if self._has_rows else {}
        ours = ["status", *(".".join(path) for path, _ in outputs), *details]
        names = ((".".join(path[1:]), ".".join(path)) for path, _ in inputs)
        yield _distinct([*(long if not short or short in ours else short for short, long in names), *ours])
        plain = _Field()
        places = [*inputs, (("status",), plain), *outputs, *(((name,), plain) for name in details.values())]
        for result in results:
            yield [_cell(result, path, field) for path, field in places]

    def _add(self, field: _Field, value: Any, depth: int) -> None:
        if value is None or field.is_json:
            return
        if type(value) is not dict:
            field.has_value = True
            return
        for name, inner in value.items():
            if name not in field.fields:
                if len(field.fields) == MOST_FIELDS or self._count == MOST_COLUMNS or depth == MAX_NESTING:
                    field.fields, field.is_json = {}, True
                    return
                field.fields[name] = _Field()
                self._count += 1
            self._add(field.fields[name], inner, depth + 1)


def _distinct(titles: list[str]) -> list[Cell]:
    taken: dict[str, None] = {}
    for title in map(storable, titles):
        spellings = (title if n == 1 else f"{title}~{n}" for n in range(1, len(titles) + 1))
        taken[next(one for one in spellings if one not in taken)] = None
    return list(taken)


def _cell(value: Any, path: Path, field: _Field) -> Cell:
    for name in path:
        if type(value) is not dict:
            return None
        value = value.get(name)
    if type(value) is dict and field.fields:
        return None  # It has columns of its own.
    if type(value) in (dict, list):
        value = json.dumps(value, ensure_ascii=False)
    elif type(value) is int and abs(value) >= 10**MOST_DIGITS:
        return str(value)
    cell: Cell = storable(value) if type(value) is str else value
    return cell
