"""The places in an input that a file can fill, and their types, as the input's JSON Schema gives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ledgerflow.models.values.schemas import ALIASES, Schema

MAX_NESTING = 4


@dataclass(frozen=True)
class Field:
    """`forms` are the alternatives of its schema. It is `required` if the model that holds it requires it."""

    path: tuple[str, ...]
    forms: list[Schema]
    required: bool = False
    aliases: tuple[str, ...] = ()  # Other names for the last part of its path.

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def nullable(self) -> bool:
        return any(form.get("type") == "null" or None in form.get("enum", ()) for form in self.forms)


def by_name(root: Schema) -> dict[str, Field]:
    """The input's fields, and those of the models inside it as dotted paths."""
    return {field.name: field for field in _inside(root, forms_of(root, root), ())}


def _inside(root: Schema, forms: list[Schema], path: tuple[str, ...]) -> Iterator[Field]:
    models = [form for form in forms if "properties" in form]
    for name in dict.fromkeys(name for model in models for name in model["properties"]):
        declared = [model["properties"][name] for model in models if name in model["properties"]]
        parts, aliases = forms_of(root, *declared), tuple(alias for one in declared for alias in one.get(ALIASES, ()))
        yield Field((*path, name), parts, all(name in model.get("required", ()) for model in models), aliases)
        if len(path) < MAX_NESTING:
            yield from _inside(root, parts, (*path, name))


def forms_of(root: Schema, *schemas: Any) -> list[Schema]:
    """The alternatives of these schemas, with references followed."""
    forms: list[Schema] = []
    for schema in schemas:
        if not isinstance(schema, dict):
            forms += [{}] if schema else []
        elif "$ref" in schema:
            forms += forms_of(root, root["$defs"][schema["$ref"].rpartition("/")[2]])
        else:
            options = schema.get("anyOf") or schema.get("oneOf")
            forms += forms_of(root, *options) if options else [schema]
    return forms


def may_be_decimal(forms: list[Schema]) -> bool:
    """Graphs stored by 0.1.0 describe a Decimal just as they describe `float | str`."""
    kinds = [(form.get("type"), form.get("format")) for form in forms if form.get("type") != "null"]
    return kinds == [("number", None), ("string", None)]
