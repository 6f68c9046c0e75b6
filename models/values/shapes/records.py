"""Shapes of values with named fields. An instance is put together directly, so that no hook of its class runs."""

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import PydanticUndefined

from ledgerflow.models.values import core_schemas, notes
from ledgerflow.models.values.core_schemas import Node
from ledgerflow.models.values.notes import Note
from ledgerflow.models.values.shapes import classes
from ledgerflow.models.values.shapes.base import JSON_TYPES, Misfit, Shape, under
from ledgerflow.models.values.shapes.containers import ANY, Items
from ledgerflow.models.values.shapes.lazy import lazy

_set = object.__setattr__
_ABSENT: Any = object()


@dataclass(slots=True)
class Field:
    shape: Shape
    node: Node  # With its default, if it has one.
    hidden: bool  # Its class keeps it out of dumps, so people are not shown it either.

    @property
    def has_default(self) -> bool:
        return bool(self.node["type"] == "default")

    def default(self, earlier: dict[str, Any]) -> Any:
        if not self.has_default:
            raise Misfit("Field required")
        if "default" in self.node:
            return copy.deepcopy(self.node["default"])
        return self.node["default_factory"](*[earlier] * bool(self.node.get("default_factory_takes_data")))


class Record(Shape):
    @lazy
    def json_types(self) -> tuple[type, ...]:
        return (dict,)

    @lazy
    def core(self) -> Node:
        return core_schemas.inside_functions(self.node)

    @lazy
    def cls(self) -> Any:
        return self.core.get("cls", dict)

    def describe(self, outer: tuple[Shape, ...]) -> str:
        return str(self.cls.__name__)

    @lazy
    def body(self) -> Node:
        return core_schemas.inside_functions(self.core["schema"])

    @lazy
    def fields(self) -> dict[str, Field]:
        declared = self.body["fields"]
        named = declared.items() if isinstance(declared, dict) else ((one["name"], one) for one in declared)
        return {name: self._field(one) for name, one in named if not one.get("init_only")}

    @lazy
    def _has_hooks(self) -> bool:
        """Code of the class as a whole, which may have put anything into any field."""
        around = (self.node, self.core, self.core.get("schema", self.core))
        return any(map(core_schemas.runs_users_code, around))

    @lazy
    def _own_nodes(self) -> list[Node]:
        return [self.node, *core_schemas.walk(self.core, self.catalog.definitions, into_records=False)]

    def _field(self, declared: Node) -> Field:
        shape = self.catalog.shape_for(declared["schema"], self._has_hooks)
        return Field(shape, declared["schema"], bool(declared.get("serialization_exclude")))

    def matches(self, value: Any) -> bool:
        return type(value) is self.cls

    def holds(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    def write(self, value: Any) -> Any:
        if type(value) is self.cls:
            return self.encode(value)
        return self.catalog.write_with_class(value) if self.holds(value) else super().write(value)

    def writer_of(self, note: Note) -> Shape:
        if "type" not in note and (name := note.get("as")) and name != self.name and self.cls is not dict:
            # Its producer declared a subclass, and a caller asks for the base.
            cls = next((cls for cls in classes.descendants([self.cls]) if cls.__name__ == name), None)
            return self.catalog.shape_named(classes.name_of(cls)) if cls else self
        try:
            return super().writer_of(note)
        except Misfit:
            if note["type"].replace(":", ".").rpartition(".")[2] == self.name:
                return self  # The class has moved to another module.
            raise

    def state(self, value: Any) -> dict[str, Any]:
        """All that an instance holds, by name."""
        raise NotImplementedError

    def put(self, value: Any, name: str, item: Any) -> None:
        _set(value, name, item)

    def write_fields(self, values: Mapping[str, Any], note: Note) -> Any:
        data, name = {}, ""
        try:
            for name, field in self.fields.items():
                if (item := values.get(name, _ABSENT)) is _ABSENT:
                    self.on_absent(name)
                elif field.hidden:
                    note.setdefault("hidden", {})[name] = field.shape.write(item)
                else:
                    data[name] = item if type(item) is field.shape.as_is else field.shape.write(item)
        except Misfit as misfit:
            raise misfit.at(name) from None
        return data

    def on_absent(self, name: str) -> None:
        raise Misfit("it was never given a value")

    def read_fields(self, data: Any, note: Note, exact: bool) -> dict[str, Any]:
        if type(data) is not dict:
            raise Misfit(f"it is not a {self.name}")
        data = data | note["hidden"] if "hidden" in note else data
        values: dict[str, Any] = {}
        name = ""
        try:
            for name, field in self.fields.items():
                if name in data:
                    item = data[name]
                    values[name] = item if exact and type(item) is field.shape.as_is else field.shape.read(item, exact)
                elif self.is_required(name):
                    values[name] = field.default(values)
        except Misfit as misfit:
            raise misfit.at(name) from None
        return values

    def is_required(self, name: str) -> bool:
        return True

    def write_others(self, values: Mapping[str, Any], shape: Shape | None = None) -> dict[str, Any]:
        return {name: under(name, (shape or self.catalog.anything).write, item) for name, item in values.items()}

    def read_others(self, data: Mapping[str, Any], shape: Shape | None = None, exact: bool = True) -> dict[str, Any]:
        return {name: under(name, (shape or self.catalog.anything).read, item, exact) for name, item in data.items()}

    def note_attributes(self, held: Mapping[str, Any], note: Note) -> None:
        """What was set on an instance besides its fields. A cached property works itself out again."""
        if len(held) > len(self.fields):
            others = (name for name in held if name not in self.fields and not name.startswith("__"))
            kept = {name: held[name] for name in others if not isinstance(getattr(self.cls, name, 0), cached_property)}
            note.update({"attributes": self.write_others(kept)} if kept else {})

    @lazy
    def extras(self) -> Shape | None:
        """The shape of fields that the class does not declare, if it allows them."""
        behaviour = self.body.get("extra_behavior") or self.core.get("config", {}).get("extra_fields_behavior")
        return self.catalog.shape_for(self.body.get("extras_schema", ANY), True) if behaviour == "allow" else None

    def read_extras(self, data: dict[str, Any], exact: bool) -> dict[str, Any]:
        return self.read_others({name: data[name] for name in data if name not in self.fields}, self.extras, exact)

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        if type(data) is not dict or (field := self.fields.get(key)) is None:
            return super().member(data, note, key)
        if not note and not notes.any_in(data.get(key)) and any(map(core_schemas.runs_users_code, self._own_nodes)):
            return self.part(notes.noted(self.write(self.read(data)), {"as": ""}), key)
        data = data | note["hidden"] if "hidden" in note else data
        if key not in data and field.has_default:  # A deploy has added it, or a caller left it out.
            return field.shape, notes.noted(field.shape.write(field.default({})), {"as": ""})
        return (field.shape, data[key]) if key in data else (self.catalog.anything, None)

    def read_unchecked(self, data: Any) -> Any:
        if not any(map(core_schemas.runs_users_code, self._own_nodes)):
            return super().read_unchecked(data)
        try:
            value = self.check(copy.deepcopy(data))  # For what was not stored, and to undo serializers.
        except Exception:
            return self.decode(data, notes.NO_NOTE, True)
        if isinstance(value, self.cls) and not core_schemas.has_users_serializer(self.core):
            for name, stored in self._by_field(data).items():
                field = self.fields.get(name)
                if field is None or core_schemas.has_users_serializer(field.node):
                    continue
                with contextlib.suppress(Misfit):
                    if notes.plain(field.shape.write(self.state(value).get(name))) != stored:
                        self.put(value, name, field.shape.read(stored))  # A validator has changed it a second time.
        return value

    def _by_field(self, data: Any) -> dict[str, Any]:
        return data if type(data) is dict else {}


class Model(Record):
    def state(self, value: Any) -> dict[str, Any]:
        held: dict[str, Any] = vars(value) | (value.__pydantic_private__ or {})
        return held

    def put(self, value: Any, name: str, item: Any) -> None:
        (value.__pydantic_private__ if name in self.cls.__private_attributes__ else vars(value))[name] = item

    def encode(self, value: Any) -> Any:
        note: Note = {}
        data = self.write_fields(vars(value), note)
        if value.__pydantic_extra__:
            if twice := value.__pydantic_extra__.keys() & self.fields.keys():  # The field goes by an alias.
                raise Misfit("it is both a field and an extra field. Rename one").at(min(twice))
            data |= self.write_others(value.__pydantic_extra__, self.extras)
        given = value.__pydantic_fields_set__
        if not given.issuperset(self.fields):
            note["unset"] = [name for name in self.fields if name not in given]
        if value.__pydantic_private__:
            note["private"] = self.write_others(value.__pydantic_private__)
        self.note_attributes(vars(value), note)
        return notes.noted(data, note)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        values = self.read_fields(data, note, exact)
        extras = None if self.extras is None else self.read_extras(data, exact)
        given = values.keys() & data.keys()
        if note:
            given = (given | values.keys() & note.get("hidden", ())).difference(note.get("unset", ()))
        value = self.cls.__new__(self.cls)
        _set(value, "__dict__", values | self.read_others(note["attributes"]) if "attributes" in note else values)
        _set(value, "__pydantic_fields_set__", given.union(extras) if extras else given)
        declared, is_root = self.cls.__private_attributes__, isinstance(self, RootModel)
        if declared or not is_root:  # A root model has these on its class.
            _set(value, "__pydantic_private__", self._private(declared, note) if declared else None)
        if not is_root:
            _set(value, "__pydantic_extra__", extras)
        return value

    def _private(self, declared: dict[str, Any], note: Note) -> dict[str, Any]:
        stored = self.read_others(note.get("private", {}))
        added = {name: one for name, one in declared.items() if name not in stored and _has_default(one)}
        return stored | {name: one.get_default(call_default_factory=True) for name, one in added.items()}


def _has_default(attribute: Any) -> bool:
    return attribute.default_factory is not None or attribute.default is not PydanticUndefined


class RootModel(Model):
    """It is written as its one field is. Its own note goes inside that field's."""

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return JSON_TYPES

    @lazy
    def body(self) -> Node:
        return {"fields": {"root": {"schema": self.core["schema"]}}}

    def encode(self, value: Any) -> Any:
        data, note = notes.split(super().encode(value))
        root, inner = notes.split(data["root"])
        secret = {"secret": inner["secret"]} if "secret" in inner else {}  # Readers who mask look only here.
        return notes.noted(root, {**note, **secret, "root": inner} if inner else dict(note))

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        return super().decode({"root": notes.noted(data, note.get("root", {}))}, note, exact)

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        return self.fields["root"].shape, notes.noted(data, note.get("root", {}))

    def _by_field(self, data: Any) -> dict[str, Any]:
        return {"root": data}


class Dataclass(Record):
    def state(self, value: Any) -> dict[str, Any]:
        fields = {name: item for name in self.fields if (item := getattr(value, name, _ABSENT)) is not _ABSENT}
        return fields | getattr(value, "__dict__", {})

    def encode(self, value: Any) -> Any:
        note: Note = {}
        held = self.state(value)
        data = self.write_fields(held, note)
        self.note_attributes(held, note)
        return notes.noted(data, note)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        value = object.__new__(self.cls)
        for name, item in (self.read_fields(data, note, exact) | self.read_others(note.get("attributes", {}))).items():
            _set(value, name, item)
        return value


class TypedDict(Record):
    @lazy
    def body(self) -> Node:
        return self.core

    def _field(self, declared: Node) -> Field:
        return Field(self.catalog.shape_for(declared["schema"], self.loose), declared["schema"], False)

    def matches(self, value: Any) -> bool:
        if type(value) is not dict or not (self.extras or value.keys() <= self.fields.keys()):
            return False
        return all(name in value or not self.is_required(name) for name in self.fields)

    def holds(self, value: Any) -> bool:
        return self.matches(value) and all(f.shape.holds(value[n]) for n, f in self.fields.items() if n in value)

    write = Shape.write
    read_unchecked = Shape.read_unchecked

    def is_required(self, name: str) -> bool:
        return bool(self.core["fields"][name].get("required", True))

    def on_absent(self, name: str) -> None:
        """It is optional."""

    def encode(self, value: Any) -> Any:
        others = {name: item for name, item in value.items() if name not in self.fields}
        return self.write_fields(value, {}) | self.write_others(others, self.extras)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        return self.read_fields(data, note, exact) | (self.read_extras(data, exact) if self.extras else {})

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        if type(data) is dict and key in data and key in self.fields:
            return self.fields[key].shape, data[key]
        return Shape.member(self, data, note, key)


class NamedTuple(Items):
    @lazy
    def cls(self) -> type:
        return tuple

    @lazy
    def shapes(self) -> list[Shape]:
        return [self.catalog.shape_for(field["schema"], self.loose) for field in self.node["fields"]]

    describe = Shape.describe

    def matches(self, value: Any) -> bool:
        return type(value) is self.node["cls"]

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        return tuple.__new__(self.node["cls"], super().decode(data, note, exact))
