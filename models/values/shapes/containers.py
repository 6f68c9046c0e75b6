"""Shapes of lists, sets, tuples and dicts, and of `Any`."""

import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from ledgerflow.models.values import edits, notes, redaction
from ledgerflow.models.values.core_schemas import Node
from ledgerflow.models.values.notes import Note, Noted
from ledgerflow.models.values.shapes.base import Misfit, Shape, under
from ledgerflow.models.values.shapes.lazy import lazy

ANY: Node = {"type": "any"}
SEQUENCES: dict[str, type] = {"list": list, "set": set, "frozenset": frozenset, "deque": deque, "tuple": tuple}
MAPPINGS: dict[str, type] = {"dict": dict, "ordered-dict": OrderedDict, "counter": Counter, "defaultdict": defaultdict}
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool)}
_SELF_EVIDENT = {type(None), bool, int, str}
_TEXT = {str}


class Anything(Shape):
    """Plain JSON data is written as it is, with no copy, and everything else with its class."""

    def matches(self, value: Any) -> bool:
        return True

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _SELF_EVIDENT or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            items: Iterable[tuple[Any, Any]] = enumerate(value)
        elif cls is dict and _TEXT.issuperset(map(type, value)):
            items = value.items()
        else:
            return self.catalog.write_with_class(value)
        data = value
        try:
            for key, item in items:
                if type(item) not in _SELF_EVIDENT and (written := self.encode(item)) is not item:
                    data = value.copy() if data is value else data
                    data[key] = written
        except Misfit as misfit:
            raise misfit.at(key) from None
        return data

    write = encode

    def read(self, data: Any, exact: bool = False) -> Any:
        if type(data) is not Noted:
            return self.decode(data, notes.NO_NOTE, True)
        return notes.plain(data) if data.note.get("untyped") else super().read(data, True)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if type(data) is dict:
            return {key: item if type(item) in _SELF_EVIDENT else self.read(item) for key, item in data.items()}
        if type(data) is list:
            return [item if type(item) in _SELF_EVIDENT else self.read(item) for item in data]
        return data

    def part(self, data: Any, key: str) -> tuple[Shape, Any]:
        note = notes.split(data)[1]
        try:
            shape, part = super().part(data, key)
        except Misfit:
            if not note.get("untyped"):
                raise
            return self, notes.inherited(note, notes.plain(data).get(key))
        if shape.name != self.name:  # Whoever reads it expects no particular type.
            rewritten = edits.as_secret_as(part, self.write(shape.read(part, True)))
            part = notes.inherited(note, redaction.noting_copies(rewritten, redaction.secrets_in(part, {})))
        return self, part


class Items(Shape):
    @lazy
    def json_types(self) -> tuple[type, ...]:
        return (list,)

    @lazy
    def cls(self) -> type:
        return SEQUENCES[self.node["type"]]

    @lazy
    def shapes(self) -> list[Shape]:
        nodes = self.node.get("items_schema", ANY)
        return [self.catalog.shape_for(node, self.loose) for node in (nodes if type(nodes) is list else [nodes])]

    def describe(self, outer: tuple[Shape, ...]) -> str:
        return f"{self.node['type']}[{','.join(self.names_of(self.shapes, outer))}]"

    @lazy
    def _repeating(self) -> int | None:
        """The place of the shape that stands for any number of items."""
        return self.node.get("variadic_item_index") if self.cls is tuple else 0

    @lazy
    def _items_as_is(self) -> set[type | None]:
        """For a list: the class of items that need no work."""
        return {self.shapes[0].as_is} if self.cls is list else set()

    def matches(self, value: Any) -> bool:
        is_of_class = type(value) is self.cls
        return is_of_class and (self._repeating is not None or len(value) == len(self.shapes))

    def holds(self, value: Any) -> bool:
        return self.matches(value) and all(shape.holds(item) for shape, item in self._paired(value))

    def encode(self, value: Any) -> Any:
        if self._items_as_is and self._items_as_is.issuperset(map(type, value)):
            return list(value)
        data: list[Any] = []
        try:
            for shape, item in self._paired(value):
                data.append(shape.write(item))
        except Misfit as misfit:
            raise misfit.at(len(data)) from None
        return Noted(data, {"maxlen": value.maxlen}) if self.cls is deque and value.maxlen is not None else data

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if type(data) is not list or (self._repeating is None and len(data) != len(self.shapes)):
            raise Misfit(f"it is not a {self.name}")
        if self._items_as_is and exact and self._items_as_is.issuperset(map(type, data)):
            return data.copy()
        items: list[Any] = []
        try:
            for shape, item in self._paired(data):
                items.append(shape.read(item, exact))
        except Misfit as misfit:
            raise misfit.at(len(items)) from None
        return deque(items, note.get("maxlen")) if self.cls is deque else self.cls(items)

    def _paired(self, items: Any) -> Iterator[tuple[Shape, Any]]:
        shapes: Iterable[Shape] = self.shapes
        if (at := self._repeating) is not None and len(self.shapes) == 1:
            shapes = repeat(self.shapes[0])
        elif at is not None:
            count = len(items) - len(self.shapes) + 1
            shapes = (*self.shapes[:at], *repeat(self.shapes[at], count), *self.shapes[at + 1 :])
        return zip(shapes, items, strict=False)


class Stream(Items):
    """An `Iterable`, which arrives as a list."""

    @lazy
    def cls(self) -> type:
        return list

    def write(self, value: Any) -> Any:
        return super().write(list(value) if isinstance(value, Iterable) else value)


class Entries(Shape):
    """Every key in JSON is text, so one that is not, such as a tuple, is written as its JSON."""

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return (dict,)

    @lazy
    def cls(self) -> type:
        return MAPPINGS[self.node["type"]]

    @lazy
    def keys(self) -> Shape:
        return self.catalog.shape_for(self.node.get("keys_schema", ANY), self.loose)

    @lazy
    def values(self) -> Shape:
        return self.catalog.shape_for(self.node.get("values_schema", ANY), self.loose)

    def describe(self, outer: tuple[Shape, ...]) -> str:
        return f"{self.node['type']}[{','.join(self.names_of((self.keys, self.values), outer))}]"

    def matches(self, value: Any) -> bool:
        return type(value) is self.cls

    def holds(self, value: Any) -> bool:
        return self.matches(value) and all(self.keys.holds(k) and self.values.holds(v) for k, v in value.items())

    def encode(self, value: Any) -> Any:
        has_text_keys = self.keys.name in ("str", "any") and _TEXT.issuperset(map(type, value))
        if has_text_keys and self.cls is dict and type(self.values) is Anything:
            return self.values.encode(value)
        keys = list(value) if has_text_keys else [under("(a key)", self.keys.write, key) for key in value]
        texts = keys if has_text_keys else list(map(key_text, keys))
        data = {text: under(text, self.values.write, item) for text, item in zip(texts, value.values(), strict=True)}
        if len(data) < len(value):
            raise Misfit("it is a dict with two keys that are the same as text. Give its keys one type")
        note: Note = {} if (self.keys.name == "int" and not notes.any_in(keys)) or keys == texts else {"keys": keys}
        if self.cls is defaultdict and (factory := value.default_factory) is not None:
            if factory not in _FACTORIES.values():
                raise Misfit("a defaultdict's factory cannot be stored. Use a dict")
            note["factory"] = factory.__name__
        return notes.noted(data, note)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if type(data) is not dict:
            raise Misfit("it is not a dict")
        written = written_keys(note)
        entries = {
            self._key(text, written, exact): under(text, self.values.read, item, exact) for text, item in data.items()
        }
        if self.cls is defaultdict:
            return defaultdict(_FACTORIES.get(note.get("factory", "")), entries)
        return entries if self.cls is dict else self.cls(entries)

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        found = type(data) is dict and key in data
        return (self.values, data[key]) if found else (self.catalog.anything, None)

    def _key(self, text: str, written: dict[str, Any], exact: bool) -> Any:
        try:
            return self.keys.read(written.get(text, text), exact)
        except Misfit as misfit:
            try:
                return self.keys.read(json.loads(text))
            except ValueError:
                raise misfit.at("(a key)") from None


def written_keys(note: Note) -> dict[str, Any]:
    """The stored data of a dict's keys, by their text, if that does not say it all."""
    return {key_text(key): key for key in note.get("keys", ())}


def key_text(key: Any) -> str:
    data = key if type(key) is str else notes.plain(key)
    return data if type(data) is str else json.dumps(data)
