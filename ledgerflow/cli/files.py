"""Reads the text and JSON that users hand to commands."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import click

from ledgerflow.models import payloads
from ledgerflow.models.errors import InvalidInput, PayloadTooLarge

MAX_FILE_BYTES = 256 * 2**20
_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # Files that were joined have a BOM at each seam.


@dataclass(frozen=True)
class Source:
    name: str
    text: str


def read(path: str) -> Source:
    """A UTF-8 file, or standard input for "-". Every kind of line end becomes a newline."""
    name = "standard input" if path == "-" else path
    try:
        with click.open_file(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {name[:200]}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise PayloadTooLarge(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it.")
    remedy = 'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {number} of {name} is not UTF-8 text. {remedy}") from None
    if "\0" in text:
        raise InvalidInput(f"{name} holds NUL bytes, so it is not UTF-8 text. {remedy}")
    if not text.strip():
        raise InvalidInput(f"There is nothing in {name}.")
    return Source(name, re.sub(r"\r+\n|\r", "\n", text))


def file_or_json(argument: str) -> Source:
    """The argument names a file, or else is the JSON itself."""
    is_json = re.match(r"""\s*([\[{"]|(true|false|null|-?[\d.]+)\s*$)""", argument) and not os.path.exists(argument)
    return Source("the argument", argument) if is_json else read(argument)


def json_value(argument: str) -> Any:
    source = file_or_json(argument)
    (_, value), *others = json_values(source)
    if others:
        raise InvalidInput(f"A second JSON value starts on line {others[0][0]} of {source.name}. Give only one.")
    return value


def json_values(source: Source) -> Iterator[tuple[int, Any]]:
    """Each value with the line that it starts on. A JSON file has one, and JSON Lines one a line."""
    decoder, text = json.JSONDecoder(object_pairs_hook=_object), source.text
    number, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        number, start = number + text.count("\n", start, found.start()), found.start()
        what = f"The JSON that starts on line {number} of {source.name}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            hint = "Check its double quotes, commas and brackets; JSON has no comments."
            hint = hint if text[start] in '[{"' else f"{hint} For a CSV batch, add --format csv."
            raise InvalidInput(f"{what} is not valid: {problem}. {hint}") from None
        except RecursionError:
            raise InvalidInput(f"{what} is nested more than {payloads.MAX_DEPTH} levels deep. Flatten it.") from None
        except ValueError as error:
            raise InvalidInput(f"{what} cannot be used: {str(error).partition(';')[0]}.") from None
        yield number, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError(f"it has the field {Counter(name for name, _ in pairs).most_common(1)[0][0][:80]!r} twice")
    return fields
