"""Shows a value as its readers get it: with the defaults of the fields that were left out."""

from typing import Any

from ledgerflow.models.values import payloads
from ledgerflow.models.values.schemas import Schema, alternatives, of_item, of_property


def filled(data: Any, root: Schema) -> Any:
    """A default that is secret, or that a function makes, is not in the schema. Its field stays absent."""

    def walk(value: Any, schema: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        wanted = "object" if isinstance(value, dict) else "array"
        options = [one for one in alternatives(schema, root) if one.get("type") == wanted]
        if len(options) != 1:  # Only a worker can tell which member of a union it is.
            return value
        if isinstance(value, list):
            return [walk(item, of_item(options[0], index)) for index, item in enumerate(value)]
        fields = options[0].get("properties", {})
        absent = {name: one["default"] for name, one in fields.items() if name not in value and "default" in one}
        return {name: walk(item, of_property(options[0], name)) for name, item in value.items()} | absent

    return walk(data, root)


def value_at(data: Any, root: Schema, path: str) -> Any:
    """At a dotted path: what was given, or else the default, or else None."""
    given = payloads.value_at(data, path)
    return payloads.value_at(filled(data, root), path) if given is None else given
