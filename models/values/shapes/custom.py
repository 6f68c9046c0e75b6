"""Shapes of nodes that have functions: users' validators and serializers, or pydantic's for types such as `Path`."""

import contextlib
import json
from typing import Any

from pydantic_core import SchemaSerializer

from ledgerflow.models.values import core_schemas, notes, payloads
from ledgerflow.models.values.notes import Note, Noted
from ledgerflow.models.values.shapes.base import Misfit, Shape
from ledgerflow.models.values.shapes.lazy import lazy


class Serialized(Shape):
    """Written by its own serializer and read by its own validator, provided that this gives the same value back."""

    def describe(self, outer: tuple[Shape, ...]) -> str:
        classes = (node["cls"].__name__ for node in self.nodes if isinstance(node.get("cls"), type))
        return next(classes, str(core_schemas.inside_functions(self.node)["type"]) + "()")

    @lazy
    def _serializer(self) -> SchemaSerializer:
        return SchemaSerializer(self.catalog.whole(self.node))

    def matches(self, value: Any) -> bool:
        try:
            self.encode(value)
        except Misfit:
            return False
        return True

    def encode(self, value: Any) -> Any:
        for mode in ("python", "json"):  # The second masks secrets, but some serializers work only in it.
            with contextlib.suppress(Exception):
                dumped = self._serializer.to_python(value, mode=mode, round_trip=True, warnings="error")
                text = payloads.dumps(dumped, "It", payloads.MAX_JOINED_BYTES)
                if _same(self.check(json.loads(text)), value):
                    return json.loads(text)
        raise Misfit(f"a {type(value).__name__} does not come back from JSON as it was. Use a model or plain data")

    def write(self, value: Any) -> Any:
        try:
            return self.encode(value)
        except Misfit:
            return super().write(value)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        return self.check(notes.plain(data))


class Validated(Serialized):
    """It has users' functions, so it is written as the type inside them is, or else with its class."""

    @lazy
    def inner(self) -> Shape:
        node = {key: part for key, part in self.node.items() if key not in ("serialization", "ref")}
        if node["type"] in (*core_schemas.AROUND, "default"):
            return self.catalog.shape_for(node["schema"], self.loose or node["type"] != "default")
        if node["type"] == "json" and "schema" in node:
            return self.catalog.shape_for(node["schema"], self.loose)
        if node["type"] == "json-or-python":  # Such as a `Sequence`.
            return self.catalog.shape_for(node["json_schema"], True)
        return self.catalog.shape_for(node, self.loose) if self.catalog.knows(node) else self.catalog.anything

    def describe(self, outer: tuple[Shape, ...]) -> str:
        return self.inner.describe(outer)

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return self.inner.json_types

    def matches(self, value: Any) -> bool:
        return self.inner.matches(value)

    def holds(self, value: Any) -> bool:
        return self.inner.holds(value)

    def write(self, value: Any) -> Any:
        try:
            return self.inner.write(value)
        except Misfit as misfit:
            try:  # A class that pydantic knows only through these functions.
                return Noted(super().encode(value), {"serialized": True})
            except Misfit:
                raise misfit from None

    encode = write

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if "serialized" in note:
            return super().decode(data, note, exact)
        return self.inner.decode(data, note, exact)

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        return self.inner.member(data, note, key)

    def read_unchecked(self, data: Any) -> Any:
        if data is None and self.inner.matches(None):  # It is stored with no note.
            return None
        with contextlib.suppress(Exception):
            value = self.check(notes.plain(data))
            if any(map(core_schemas.has_users_serializer, self.nodes)) or notes.plain(self.write(value)) == data:
                return value
        return self.inner.read(data)  # A validator would change it a second time, or refuse its own result.


def _same(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if not any("__eq__" in vars(cls) for cls in type(one).__mro__[:-1]):
        return one is other or vars(one) == vars(other)
    equal = one == other
    return bool(equal.all() if hasattr(equal, "all") else equal)  # Arrays compare item by item.
