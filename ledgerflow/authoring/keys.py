"""Every key in JSON is text, so one that is not, such as a tuple or a numeric enum member, is stored as its JSON."""

import json
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema, to_jsonable_python

from ledgerflow.models import redaction
from ledgerflow.models.errors import InvalidInput


def as_text(value: Any, what: str) -> Any:
    """Dumped data with text for every key."""
    if isinstance(value, dict):
        written = {_text(key): as_text(item, what) for key, item in value.items()}
        if len(written) < len(value):
            raise InvalidInput(f"{what} has a dict with two keys that are the same as text. Give its keys one type.")
        return written
    return [as_text(item, what) for item in value] if isinstance(value, list | tuple) else value


def readable(schema: Any) -> Any:
    """A copy of a pydantic core schema that also takes keys as they are stored."""
    if type(schema) in (list, tuple):
        return type(schema)(map(readable, schema))
    if type(schema) is not dict:
        return schema
    copy = {name: part if name == "default" else readable(part) for name, part in schema.items()}
    if copy.get("type") == "dict" and "keys_schema" in copy:
        copy["keys_schema"] = core_schema.no_info_wrap_validator_function(_read, copy["keys_schema"])
    return copy


class TextKeys(GenerateJsonSchema):
    """Schemas as they are stored: with text for a numeric enum's keys, and without the defaults of secrets."""

    def generate(self, schema: core_schema.CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        return redaction.without_secret_defaults(super().generate(schema, mode))

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        found = super().decimal_schema(schema)
        found["anyOf"][-1]["format"] = "decimal"
        return found

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        found = super().dict_schema(schema)
        members = self.resolve_ref_schema(found.get("propertyNames", {})).get("enum", ())
        if not all(isinstance(member, str) for member in members):
            found["propertyNames"] = {"enum": list(map(_text, members))}
        return found


def _text(key: Any) -> str:
    plain = key if type(key) is str else to_jsonable_python(key, serialize_unknown=True)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _read(key: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(key)
    except ValidationError as refused:
        try:
            return validate(json.loads(key))
        except (TypeError, ValueError):
            raise refused from None
