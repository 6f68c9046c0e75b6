"""Whether all data that was stored under one JSON Schema is still good under another. In doubt, it is not."""

from typing import Any

from ledgerflow.models.values.redaction import has_secrets
from ledgerflow.models.values.schemas import ALIASES, CONSTRAINTS, Schema

_NOTES = {
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "discriminator",
    "readOnly",
    "writeOnly",
    "$defs",
    # These two concern only data that has yet to enter.
    ALIASES,
    CONSTRAINTS,
}
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "prefixItems", "enum", "const"}
_FLOORS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
_CEILINGS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}


def fits(old: Schema, new: Schema) -> bool:
    """A secret does not fit where it would no longer be masked."""
    return old == new or _Comparison(old, new).fits(old, new)


class _Comparison:
    def __init__(self, old: Schema, new: Schema) -> None:
        self._old, self._new = old.get("$defs", {}), new.get("$defs", {})
        self._open: set[tuple[int, int]] = set()  # Pairs under comparison, which ends a recursive type's walk.

    def fits(self, old: Any, new: Any) -> bool:
        if old is False or new is False:
            return old is False
        if (pair := (id(old), id(new))) in self._open:
            return True
        self._open.add(pair)
        try:
            candidates = _options(new, self._new)
            return all(any(self._one_fits(one, other) for other in candidates) for one in _options(old, self._old))
        finally:
            self._open.remove(pair)

    def _one_fits(self, old: Schema, new: Schema) -> bool:
        if old.get("writeOnly") and not new.get("writeOnly"):
            return False
        if not new.keys() - _NOTES:
            return bool(new.get("writeOnly")) or not self._holds_secrets(old)
        if "type" in new and new["type"] != old.get("type") and (old.get("type"), new["type"]) != ("integer", "number"):
            return False
        if (allowed := _values(new)) is not None and not (
            _values(old) and all(v in allowed for v in _values(old) or ())
        ):
            return False
        if not all(_no_stricter(name, old.get(name), new[name]) for name in new.keys() - _NOTES - _STRUCTURE):
            return False
        if old.get("type") == "array":
            ours, theirs = ([*one.get("prefixItems", ()), one.get("items", {})] for one in (old, new))
            return len(ours) == len(theirs) and all(map(self.fits, ours, theirs))
        return old.get("type") != "object" or self._object_fits(old, new)

    def _object_fits(self, old: Schema, new: Schema) -> bool:
        if not set(new.get("required", ())) <= set(old.get("required", ())):
            return False
        # A model stores none but its own fields, unless it says otherwise.
        ours, theirs = old.get("properties", {}), new.get("properties", {})
        our_rest, their_rest = old.get("additionalProperties", False), new.get("additionalProperties", {})
        pairs = [(ours.get(name, our_rest), theirs.get(name, their_rest)) for name in {*ours, *theirs}]
        return all(self.fits(*pair) for pair in [*pairs, (our_rest, their_rest)])

    def _holds_secrets(self, old: Schema) -> bool:
        return has_secrets(old) or ("$ref" in str(old) and has_secrets(self._old))


def _options(schema: Any, definitions: Schema) -> list[Schema]:
    """The plain schemas of which a value must meet one. What stands beside a union or a reference holds for each."""
    if schema is True:
        return [{}]
    if [one.get("type") for one in schema.get("anyOf", ())][:2] == ["number", "string"]:
        number, text, *others = schema["anyOf"]  # Release 0.1 gave a decimal's text no format.
        schema = schema | {
            "anyOf": [number, {k: v for k, v in text.items() if (k, v) != ("format", "decimal")}, *others]
        }
    beside = {name: value for name, value in schema.items() if name not in ("$ref", "anyOf", "oneOf", "$defs")}
    if "$ref" in schema:
        inner = [definitions[schema["$ref"].rpartition("/")[2]]]
    elif (inner := schema.get("anyOf", schema.get("oneOf"))) is None:
        return [beside]
    return [option | beside for one in inner for option in _options(one, definitions)]


def _values(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _no_stricter(keyword: str, old: Any, new: Any) -> bool:
    if old is None or "$ref" in str(new):
        return False
    return bool(new <= old if keyword in _FLOORS else new >= old if keyword in _CEILINGS else new == old)
