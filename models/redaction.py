"""Keeps secrets out of what people and logs see. A field is secret if its schema says `writeOnly`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from ledgerflow.models.errors import InvalidInput
from ledgerflow.models.schemas import Schema

MASK = "[secret]"
MIN_SCRUBBED = 4  # Replacing anything shorter would garble ordinary text.
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|_AUTH)$")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}@")
Path = tuple[str | int, ...]


def redact(data: Any, schema: Schema) -> Any:
    return _map_secrets(data, schema, lambda value, path: MASK)


def secrets_in(data: Any, schema: Schema) -> list[str]:
    found: list[str] = []
    _map_secrets(data, schema, lambda value, path: found.extend(_texts(value)))
    return found


def restore(edited: Any, original: Any, schema: Schema, what: str) -> Any:
    """Put the true values back where a person's edit still shows the mask."""

    def true_value(value: Any, path: Path) -> Any:
        if value != MASK:
            return value
        ours, theirs = original, edited
        for key in path:
            # In a list whose length changed, there is no telling whose secret a mask stands for.
            if type(ours) is not type(theirs) or (
                len(ours) != len(theirs) if isinstance(key, int) else key not in ours
            ):
                raise InvalidInput(f"{what} has a masked secret at {'.'.join(map(str, path))}. Type its value in.")
            ours, theirs = ours[key], theirs[key]
        return ours

    return _map_secrets(edited, schema, true_value)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Text without these secrets, the environment's, or passwords in addresses."""
    variables = (value for name, value in os.environ.items() if len(value) >= 8 and _SECRET_VARIABLE.search(name))
    for secret in sorted({*secrets, *variables}, key=len, reverse=True):
        if len(secret) >= MIN_SCRUBBED:
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


def _map_secrets(data: Any, root: Schema, change: Callable[[Any, Path], Any]) -> Any:
    if b'"writeOnly"' not in orjson.dumps(root):
        return data

    def alternatives(schema: Any) -> Iterator[Schema]:
        if isinstance(schema, dict):
            yield schema
            if "$ref" in schema:
                yield from alternatives(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]))
            for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
                yield from alternatives(option)

    def walk(value: Any, schemas: list[Any], path: Path) -> Any:
        options = [option for schema in schemas for option in alternatives(schema)]
        if value is None or not options:
            return value
        if any(option.get("writeOnly") for option in options):
            return change(value, path)
        if isinstance(value, dict):
            return {
                key: walk(item, [_property(one, key) for one in options], (*path, key)) for key, item in value.items()
            }
        if isinstance(value, list):
            return [walk(item, [_item(one, i) for one in options], (*path, i)) for i, item in enumerate(value)]
        return value

    return walk(data, [root], ())


def _property(schema: Schema, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _item(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")
