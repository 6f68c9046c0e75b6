"""Completes the OpenAPI document that FastAPI makes from the documents' types."""

import ast
import inspect
import itertools
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from fastapi import FastAPI
from typing_extensions import get_original_bases, is_typeddict

_PACKAGES = ("ledgerflow.models.documents", "ledgerflow.web")


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            modules = [module for name, module in sys.modules.copy().items() if name.startswith(_PACKAGES)]
            found = [one for module in modules for one in vars(module).values() if is_typeddict(one)]
            # A name alone is not enough: a form or another document may have it too.
            types = {(one.__name__, frozenset(one.__annotations__)): one for one in found}
            for schema in _objects(super().openapi()):
                if document := types.get((schema.get("title", ""), frozenset(schema["properties"]))):
                    _describe_fields(document, schema)
        return super().openapi()


def _objects(part: Any) -> Iterator[dict[str, Any]]:
    """The schemas of objects, named or not."""
    if isinstance(part, dict) and part.get("type") == "object" and "properties" in part:
        yield part
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _objects(inner)


def _describe_fields(document: type, schema: dict[str, Any]) -> None:
    """Not by pydantic's `use_attribute_docstrings`, which misses inherited fields, and parses the source again for
    each use of a type: the server's first request took seconds.
    """
    for name, description in _docstrings(document.__module__).get(document.__name__, {}).items():
        schema["properties"][name].setdefault("description", description)
    for base in filter(is_typeddict, get_original_bases(document)):
        _describe_fields(base, schema)


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class, then by field."""
    found: dict[str, dict[str, str]] = {}
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    for cls in (one for one in statements if isinstance(one, ast.ClassDef)):
        for pair in itertools.pairwise(cls.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                    found.setdefault(cls.name, {})[field] = inspect.cleandoc(text)
    return found
