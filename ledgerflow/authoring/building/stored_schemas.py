"""The JSON Schemas that are stored with a graph, for callers that do not have its code."""

import json
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema, to_jsonable_python

from ledgerflow.models.values import redaction
from ledgerflow.models.values.schemas import ALIASES, CONSTRAINTS

_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "tz_constraint", "version")


class UnknownField(Exception):
    """It has no JSON Schema. The text is its name."""


class StoredSchema(GenerateJsonSchema):
    """They have text for a numeric enum's keys, no defaults of secrets, and the additions of `values.schemas`."""

    _failed: Any = None  # The outermost node so far that has no JSON Schema.

    def generate(self, schema: core_schema.CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        return redaction.without_secret_defaults(super().generate(schema, mode))

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        try:
            found = super().generate_inner(schema)
        except PydanticInvalidForJsonSchema:
            fields = schema.get("fields", {})
            for name, field in fields.items() if isinstance(fields, dict) else ((one["name"], one) for one in fields):
                if field is self._failed:
                    raise UnknownField(repr(name)) from None
            self._failed = schema
            raise
        # pydantic marks `SecretStr` as secret, but not `Secret[int]`.
        hides = getattr(schema.get("serialization", {}).get("function"), "__name__", "") == "_serialize_secret"
        return found | {"writeOnly": True} if hides else found

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        found = super().decimal_schema(schema)
        number, text = found["anyOf"]
        if not schema.get("allow_inf_nan"):
            text["format"] = "decimal"
        return found | {"anyOf": [_constrained(number, schema), _constrained(text, schema)]}

    def date_schema(self, schema: core_schema.DateSchema) -> JsonSchemaValue:
        return _constrained(super().date_schema(schema), schema)

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _constrained(super().time_schema(schema), schema)

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _constrained(super().datetime_schema(schema), schema)

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return _constrained(super().timedelta_schema(schema), schema)

    def uuid_schema(self, schema: core_schema.UuidSchema) -> JsonSchemaValue:
        return _constrained(super().uuid_schema(schema), schema)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        found = super().dict_schema(schema)
        members = self.resolve_ref_schema(found.get("propertyNames", {})).get("enum", ())
        if not all(isinstance(member, str) for member in members):
            found["propertyNames"] = {"enum": [one if isinstance(one, str) else json.dumps(one) for one in members]}
        return found

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found, config = super().model_schema(schema), schema["cls"].model_config
        by_name = config.get("validate_by_name") or config.get("populate_by_name")
        for name, info in getattr(schema["cls"], "model_fields", {}).items():
            choices = getattr(info.validation_alias, "choices", [info.validation_alias])
            spellings = {one for one in choices if isinstance(one, str)} | (
                {name} if by_name or not info.is_required() else set()
            )
            spelt = next((one for one in (*spellings, name) if one in found.get("properties", ())), None)
            if spelt and (others := sorted(spellings - {spelt})):
                found["properties"][spelt][ALIASES] = others
        return found


def _constrained(found: JsonSchemaValue, schema: Any) -> JsonSchemaValue:
    bounds = {name: to_jsonable_python(schema[name]) for name in _BOUNDS if schema.get(name) is not None}
    return found | {CONSTRAINTS: {"type": schema["type"], **bounds}} if bounds else found
