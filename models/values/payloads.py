"""Payloads are stored as JSON text, because Postgres's JSON types refuse NUL and lone surrogates."""

import hashlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

import orjson

from ledgerflow.common.errors import InvalidInput, PayloadTooLarge
from ledgerflow.models.values import notes

MAX_BYTES = 8 * 2**20
MAX_JOINED_BYTES = 256 * 2**20
MAX_DEPTH = 100
MAX_NOTES_FACTOR = 16  # Notes do not count against a limit, until they make the text this many times as long.
MAX_ITEMS = 1_000_000
MAX_LABEL = 255

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTAINERS = (dict, list, tuple)


class LongNumber(float):
    """A JSON number whose text says more than a float can. A Decimal is made from the text."""

    text: str


def read_float(text: str) -> float:
    """As `parse_float`, for JSON that comes from outside."""
    number = float(text)
    if repr(number) == text or not math.isfinite(number):
        return number
    long = LongNumber(number)
    long.text = text
    return long


def _other_types(value: Any) -> Any:
    if type(value) is notes.Noted:
        return value.for_json()
    from pydantic import BaseModel, Secret, SecretBytes, SecretStr  # Only for values that are more than plain data.
    from pydantic_core import to_jsonable_python

    if isinstance(value, SecretStr | SecretBytes | Secret):
        return value.get_secret_value()  # Stored whole; readers redact it.
    if isinstance(value, BaseModel):
        return value.model_dump(round_trip=True)
    return to_jsonable_python(value)


def _encoder(**options: Any) -> Callable[[Any], str]:
    return json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_other_types, **options).encode


_encode = _encoder(ensure_ascii=False)
_encode_sorted = _encoder(sort_keys=True)


def _encode_finite(data: Any) -> str:
    """orjson is several times as fast, but would write NaN as null, and refuses huge integers and lone surrogates."""
    try:
        return orjson.dumps(data, _other_types, orjson.OPT_PASSTHROUGH_DATACLASS).decode()
    except orjson.JSONEncodeError:
        return _encode(data)


def dumps(value: Any, what: str, limit: int = MAX_BYTES, *, is_finite: bool = False) -> str:
    """`value` as storable JSON text. `what` names it in errors. `is_finite` vouches for stored data with no NaN."""
    try:
        text = notes.sealed((_encode_finite if is_finite else _encode)(value))
    except RecursionError:
        raise too_deep(what) from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"{what} is not JSON data ({error}). Use dicts, lists, text, finite numbers or pydantic models."
        ) from None
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()  # A lone surrogate becomes its JSON escape.
    check_size(text, what, limit)
    if _has_many_brackets(text):
        _check_depth(value, what)
    return text


def loads(text: str | None, *, reveal: bool = False) -> Any:
    """Plain data. What a note calls secret is masked, unless `reveal`."""
    if text is None:
        return None
    return notes.plain(notes.parse(text), masked=not reveal) if notes.are_in(text) else json.loads(text)


def check_size(text: str, what: str, limit: int) -> None:
    size = len(text) if text.isascii() else len(text.encode())
    if limit < size <= min(limit * MAX_NOTES_FACTOR, MAX_JOINED_BYTES) and notes.OPENING in text:
        size = len(_encode(loads(text, reveal=True)).encode(errors="backslashreplace"))
    if size > limit:
        raise PayloadTooLarge(
            f"{what} is {size} bytes as JSON, over the limit of {limit} bytes. "
            "Keep large data in ctx.artifacts or your own storage, and pass a reference."
        )


def _has_many_brackets(text: str) -> bool:
    """Enough to be nested too deep. `str.count` would visit each character, where `find` leaps."""
    found = 0
    for bracket in "[{":
        at = -1
        while found <= MAX_DEPTH and (at := text.find(bracket, at + 1)) >= 0:
            found += 1
    return found > MAX_DEPTH


def _check_depth(value: Any, what: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for one in level if isinstance(item := notes.split(one)[0], _CONTAINERS)]
        if not level:
            return
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    raise too_deep(what)


def too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def digest(value: Any) -> str:
    """A hash of plain JSON data that ignores the order of keys."""
    return hashlib.sha256(_encode_sorted(value).encode()).hexdigest()[:32]


def short_digest(value: Any) -> str:
    """Stands for a tenant or a key that is long or must not be shown."""
    return digest(value)[:16]


def value_at(data: Any, path: str) -> Any:
    """At a dotted path, or None."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def storable(value: Any) -> Any:
    """Plain data with NUL and lone surrogates written out as escapes, for text and JSON columns."""
    if isinstance(value, str):
        return value if value.isprintable() else _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return value


def label(value: object, what: str) -> str:
    """A short identifying text, such as a key or a person's name, exactly as given."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_LABEL or _UNSTORABLE.search(value):
        raise InvalidInput(f"{what} must be text of 1 to {MAX_LABEL} characters, with no NUL or lone surrogate.")
    return value
