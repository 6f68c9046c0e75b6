"""A shape writes the values of one node of a type as stored data, and reads them back. It calls no user code.

Data with no note around it is another matter: a caller sent it, or release 0.1 stored it. That has to be validated.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ledgerflow.models.values import core_schemas, notes
from ledgerflow.models.values.core_schemas import Function, Node
from ledgerflow.models.values.notes import NO_NOTE, Note, Noted
from ledgerflow.models.values.shapes.lazy import lazy

if TYPE_CHECKING:
    from ledgerflow.models.values.checking import Checker
    from ledgerflow.models.values.shapes.catalog import Catalog

JSON_TYPES = (type(None), bool, int, float, str, list, dict)


class Misfit(Exception):
    """A value cannot be stored as it is, or stored data cannot be read. It never quotes the value."""

    def __init__(self, problem: str) -> None:
        self.problem, self.path = problem, list[object]()

    def at(self, key: object) -> "Misfit":
        self.path.insert(0, key)
        return self

    def __str__(self) -> str:
        return f"{'.'.join(str(key)[:80] for key in self.path)}: {self.problem}".removeprefix(": ")


# What pydantic puts before a validator's own message.
_LEAD_INS = {"value_error": "Value error, ", "assertion_error": "Assertion failed, "}


def problems(error: ValidationError) -> str:
    """Without the values, which may be secret."""
    found = error.errors(include_input=False, include_url=False)[:5]
    said = ((one["loc"], one["msg"].removeprefix(_LEAD_INS.get(one["type"], ""))) for one in found)
    return "; ".join(f"{'.'.join(map(str, place))}: {message}".removeprefix(": ") for place, message in said)


def under(key: object, work: Callable[..., Any], *args: Any) -> Any:
    try:
        return work(*args)
    except Misfit as misfit:
        raise misfit.at(key) from None


class Shape:
    """A `loose` one lies under a validator, which may have made a value of any type."""

    as_is: type | None = None  # Values of exactly this class are their own stored data, which spares a call for each.

    def __init__(self, catalog: "Catalog", node: Node, loose: bool) -> None:
        self.catalog, self.node, self.loose = catalog, node, loose

    @lazy
    def name(self) -> str:
        """Tells it from the other members of a union."""
        return self.describe(())

    def describe(self, outer: tuple["Shape", ...]) -> str:
        """Its name, as part of those of the `outer` shapes."""
        return str(self.node["cls"].__name__ if "cls" in self.node else self.node["type"])

    def names_of(self, parts: Iterable["Shape"], outer: tuple["Shape", ...]) -> list[str]:
        """The name of a recursive alias would have no end."""
        return ["..."] if self in outer else [part.describe((*outer, self)) for part in parts]

    @lazy
    def json_types(self) -> tuple[type, ...]:
        """What it may write."""
        return JSON_TYPES

    def matches(self, value: Any) -> bool:
        """Whether the value is of this shape's own type, whatever it contains."""
        raise NotImplementedError

    def holds(self, value: Any) -> bool:
        """Whether its contents match too."""
        return self.matches(value)

    def member_for(self, value: Any) -> "Shape":
        """The member of a union that writes this value."""
        return self

    def encode(self, value: Any) -> Any:
        """For a value that matches."""
        raise NotImplementedError

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        raise NotImplementedError

    def member(self, data: Any, note: Note, key: str) -> tuple["Shape", Any]:
        """The shape and the data of one field. A path that runs into nothing gives None."""
        return self.catalog.anything, data.get(key) if type(data) is dict else None

    def write(self, value: Any) -> Any:
        if self.matches(value):
            return self.encode(value)
        if not self.loose and value is not None:  # It was put into a record after that was validated.
            value = self.check(value)
            if self.matches(value):
                return self.encode(value)
        return self.catalog.write_with_class(value)

    def read(self, data: Any, exact: bool = False) -> Any:
        """`exact` says that a note further out has vouched for it."""
        if type(data) is Noted:
            note = data.note
            if data.is_alone and self.reads_as_written and note == {"as": self.name}:
                with contextlib.suppress(Misfit):  # A constraint may refuse what a node has assigned since.
                    return self.check(data.value)
            return self.writer_of(note).decode(data.value, note, exact or "as" in note or "type" in note)
        if exact or notes.any_in(data):
            return self.decode(data, NO_NOTE, exact)
        return self.read_unchecked(data) if self.runs_users_code else self.check(data)

    def part(self, data: Any, key: str) -> tuple["Shape", Any]:
        """One field of stored data, without restoring the rest."""
        value, note = notes.split(data)
        shape, part = self.writer_of(note).member(value, note, key)
        return shape, notes.inherited(note, part)

    def read_unchecked(self, data: Any) -> Any:
        """Release 0.1 stored what serializers gave, and validated it again for each reader."""
        return self.decode(data, NO_NOTE, False)

    def writer_of(self, note: Note) -> "Shape":
        return self.catalog.shape_named(note["type"]) if "type" in note else self

    def check(self, value: Any) -> Any:
        try:
            return self.checker.check(value)
        except ValidationError as error:
            raise Misfit(problems(error)) from None

    @lazy
    def checker(self) -> "Checker":
        return self.catalog.checker_for(self.node)

    @lazy
    def nodes(self) -> list[Node]:
        return list(core_schemas.walk(self.node, self.catalog.definitions))

    @lazy
    def runs_users_code(self) -> bool:
        return any(map(core_schemas.runs_users_code, self.nodes))

    @lazy
    def validators(self) -> frozenset[Function]:
        return frozenset(filter(None, map(core_schemas.validator_of, self.nodes)))

    @lazy
    def takes_info(self) -> bool:
        """Whether one of its own validators can see the other fields of the record that holds it."""
        own = core_schemas.walk(self.node, self.catalog.definitions, into_records=False)
        return any(core_schemas.validator_of(node) and node["function"]["type"] == "with-info" for node in own)

    @lazy
    def has_any(self) -> bool:
        return any(node["type"] == "any" or node.get("extra_behavior") == "allow" for node in self.nodes)

    @lazy
    def reads_as_written(self) -> bool:
        """Then pydantic can restore its values, which is quicker."""
        return all(map(core_schemas.reads_as_written, self.nodes))

    @lazy
    def is_json(self) -> bool:
        """Its values are plain JSON data, unless an `Any` inside holds more."""
        return all(node["type"] == "any" or core_schemas.is_json(node) for node in self.nodes)
