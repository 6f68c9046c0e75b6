"""Completes the OpenAPI document that FastAPI makes from the documents' types."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from typing_extensions import get_original_bases, is_typeddict

from ledgerflow.models import documents
from ledgerflow.web import shapes


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            types = vars(documents) | vars(shapes)
            for name, schema in super().openapi()["components"]["schemas"].items():
                if is_typeddict(types.get(name)):
                    _describe_inherited_fields(types[name], schema)
        return super().openapi()


def _describe_inherited_fields(document: type, schema: dict[str, Any]) -> None:
    """pydantic reads the docstrings of a TypedDict's own fields, but not of those that it inherits."""
    for base in filter(is_typeddict, get_original_bases(document)):
        for name, field in TypeAdapter(base).json_schema()["properties"].items():
            if "description" in field:
                schema["properties"][name].setdefault("description", field["description"])
        _describe_inherited_fields(base, schema)
