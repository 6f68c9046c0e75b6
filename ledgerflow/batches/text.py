"""Turns a file's bytes into text."""

import re
from dataclasses import dataclass

from ledgerflow.common.errors import InvalidInput, PayloadTooLarge

MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Source:
    name: str
    text: str


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise PayloadTooLarge(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it.")


def decode(name: str, data: bytes, encoding: str | None = None, *, other_remedy: str = "") -> Source:
    """Every kind of line end becomes a newline."""
    expected = f"{encoding or 'UTF-8'} text"
    remedy = f'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8"){other_remedy}.'
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InvalidInput(f"There is no encoding {encoding!r}. Give one such as cp1252, gbk or utf-16.") from None
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {number} of {name} is not {expected}. {remedy}") from None
    if "\0" in text:
        raise InvalidInput(f"{name} holds NUL bytes, so it is not {expected}. {remedy}")
    if not text.strip():
        raise InvalidInput(f"There is nothing in {name}.")
    return Source(name, with_newlines(text))


def with_newlines(text: str) -> str:
    # Python's csv module ends lines with \r\r\n on Windows, if the file was opened as text.
    return re.sub(r"\r{1,2}\n|\r", "\n", text) if "\r" in text else text
