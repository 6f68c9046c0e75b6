"""Turns a spreadsheet's cells into the types that a workflow's input schema asks for."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ledgerflow.models.schemas import Schema

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_MAX_NESTING = 4


@dataclass(frozen=True)
class Field:
    """A place in the input that one column can fill. `forms` are the alternatives of its schema."""

    path: tuple[str, ...]
    forms: list[Schema]
    required: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def nullable(self) -> bool:
        return any(form.get("type") == "null" for form in self.forms)


def fields(root: Schema, schema: Schema | None = None, path: tuple[str, ...] = ()) -> Iterator[Field]:
    """The input's fields, and those of the models inside it as dotted paths."""
    for form in _forms(root, root if schema is None else schema):
        for name, part in form.get("properties", {}).items():
            yield Field((*path, name), _forms(root, part), not path and name in form.get("required", ()))
            if len(path) < _MAX_NESTING:
                yield from fields(root, part, (*path, name))


def _forms(root: Schema, schema: Schema) -> list[Schema]:
    if "$ref" in schema:
        return _forms(root, root["$defs"][schema["$ref"].rpartition("/")[2]])
    options = schema.get("anyOf") or schema.get("oneOf")
    return [form for option in options for form in _forms(root, option)] if options else [schema]


def convert(cell: str, field: Field, separator: str) -> Any:
    """Raises ValueError, whose text says what the cell should hold. It never quotes the cell, which may be secret."""
    forms = [form for form in field.forms if form.get("type") != "null"]
    types = {form.get("type") for form in forms}
    choices = [choice for form in forms for choice in form.get("enum", [form["const"]] if "const" in form else [])]
    for same in (str, str.casefold):
        if len(matches := [choice for choice in choices if same(str(choice)) == same(cell)]) == 1:
            return matches[0]
    if types == {"number", "string"} and any("pattern" in form for form in forms):
        return _number(cell, separator)  # A Decimal: as text it keeps every digit.
    if [form.get("format") for form in forms] == ["date"]:
        return _date(cell)
    if types & {"string", None} or not types:
        return cell
    if "boolean" in types and cell.casefold() in _TRUTH:
        return _TRUTH[cell.casefold()]
    if types & {"array", "object"}:
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            raise ValueError('must be JSON, such as ["a", "b"] or {"a": 1}') from None
    if "number" in types:
        return float(_number(cell, separator))
    if "integer" in types:
        if whole := re.fullmatch(r"([+-]?\d{1,100})(\.0*)?", _number(cell, separator, whole=True)):
            return int(whole[1])
        raise ValueError("must be a whole number, written out in full")
    raise ValueError("must be true or false")


def _number(cell: str, separator: str, *, whole: bool = False) -> str:
    """As plain digits with a decimal point."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    # Semicolons separate the cells where a comma is the decimal mark, so there a point may group thousands.
    doubtful = ".," if separator == ";" or whole else ","
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}", text):
        raise ValueError("is ambiguous: its mark may group thousands or start decimals. Write 1234 or 1.2340")
    grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}([,. '’])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text)
    if grouped and (grouped[1] != "." or grouped[2] or grouped[3]):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", text, re.ASCII):
        raise ValueError("must be a number such as 1234.5, with no unit or currency sign")
    return text


def _date(cell: str) -> str:
    """Only forms in which the day cannot be taken for the month."""
    text = re.sub(r"[-/.,\s年月日]+", " ", re.sub(r"[ T]0?0:00(:00)?$", "", cell[:50])).strip()
    for form in ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, form).date().isoformat()
    raise ValueError("must be a date written year first, such as 2031-12-24")
