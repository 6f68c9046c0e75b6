"""Checks data against a stored JSON Schema, for callers that do not have the workflow's code."""

import json
from collections.abc import Callable
from datetime import datetime, time
from functools import lru_cache
from typing import Any
from uuid import UUID

import jsonschema_rs
import orjson

from ledgerflow.models import payloads
from ledgerflow.models.errors import InvalidInput, suggest

Schema = dict[str, Any]


def _read_by(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def accepts(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return accepts


# As lenient as the pydantic types that they stand for: a time needs no zone.
_FORMATS = {
    "date-time": _read_by(datetime.fromisoformat),
    "time": _read_by(time.fromisoformat),
    "uuid": _read_by(UUID),
    "duration": _read_by(str),
    "uri": _read_by(str),
}


@lru_cache(maxsize=512)
def _validator(schema: bytes) -> Any:
    # Masked, because the values may be secret.
    return jsonschema_rs.Draft202012Validator(
        json.loads(schema), mask="the value", validate_formats=True, formats=_FORMATS
    )


def checked(value: Any, schema: Schema, what: str) -> str:
    """`value` as payload text, once it fits `schema`."""
    text = payloads.dumps(value, what)
    data = json.loads(text)
    if "\\ud" in text:
        data = payloads.storable(data)  # The validator cannot read lone surrogates.
    validator = _validator(orjson.dumps(schema))
    if validator.is_valid(data):
        return text
    problems = [_describe(error) for error, _ in zip(validator.iter_errors(data), range(5), strict=False)]
    fields = schema.get("properties", {})
    if isinstance(data, dict) and fields:
        strays = [name for name in data if name not in fields][:3]
        problems += [f"there is no field {name[:80]!r}. {suggest(name[:80], fields, 'fields')}" for name in strays]
    raise InvalidInput(f"{what} does not fit its type: {'; '.join(problems)}")


def _describe(error: Any) -> str:
    where = ".".join(str(part)[:80] for part in error.instance_path)
    message = str(error.message)[:300]
    return f"{where}: {message}" if where else message
