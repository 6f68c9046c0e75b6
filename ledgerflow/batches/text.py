"""Turns a file's bytes into text."""

import re
from dataclasses import dataclass

from ledgerflow.common.errors import InvalidInput, PayloadTooLarge
from ledgerflow.common.phrases import phrase

MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Source:
    name: str
    text: str


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise PayloadTooLarge(
            phrase("{name} is over the limit of {limit} MB. Split it.", name=name, limit=MAX_FILE_BYTES >> 20)
        )


def decode(name: str, data: bytes, encoding: str | None = None, *, other_remedy: str = "") -> Source:
    """Every kind of line end becomes a newline."""
    expected = phrase("{encoding} text", encoding=encoding or "UTF-8")
    remedy = phrase('Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8"){other_remedy}.', other_remedy=other_remedy)
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InvalidInput(
            phrase("There is no encoding {encoding}. Give one such as cp1252, gbk or utf-16.", encoding=repr(encoding))
        ) from None
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            phrase(
                "Line {number} of {name} is not {expected}. {remedy}",
                number=number,
                name=name,
                expected=expected,
                remedy=remedy,
            )
        ) from None
    if "\0" in text:
        raise InvalidInput(
            phrase(
                "{name} holds NUL bytes, so it is not {expected}. {remedy}", name=name, expected=expected, remedy=remedy
            )
        )
    if not text.strip():
        raise InvalidInput(phrase("There is nothing in {name}.", name=name))
    return Source(name, with_newlines(text))


def with_newlines(text: str) -> str:
    # Python's csv module ends lines with \r\r\n on Windows, if the file was opened as text.
    return re.sub(r"\r{1,2}\n|\r", "\n", text) if "\r" in text else text
