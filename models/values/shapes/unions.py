"""The shape of a union. Where JSON cannot tell its members apart, a note names the one that wrote the value."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ledgerflow.models.values import core_schemas, notes
from ledgerflow.models.values.notes import Note, Noted
from ledgerflow.models.values.shapes.base import Misfit, Shape
from ledgerflow.models.values.shapes.containers import Items
from ledgerflow.models.values.shapes.lazy import lazy


class Union(Shape):
    @lazy
    def members(self) -> list[Shape]:
        nodes = core_schemas.children(self.node) + [{"type": "none"}] * (self.node["type"] == "nullable")
        shapes = (self.catalog.shape_for(node, self.loose) for node in nodes)
        return list(dict.fromkeys(one for shape in shapes for one in _members_of(shape)))

    def describe(self, outer: tuple[Shape, ...]) -> str:
        return "|".join(self.names_of(self.members, outer))

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return tuple(self._claims)

    @lazy
    def _claims(self) -> Counter[type]:
        return Counter(cls for member in self.members for cls in member.json_types)

    @lazy
    def _namesakes(self) -> Counter[str]:
        return Counter(member.name for member in self.members if member.name != "literal")

    @lazy
    def _optional(self) -> Shape | None:
        """The `X` of `X | None`."""
        others = [member for member in self.members if member.name != "none"]
        return others[0] if len(others) == 1 else None

    def matches(self, value: Any) -> bool:
        return any(member.holds(value) for member in self.members)

    def write(self, value: Any) -> Any:
        if self._claims[type(None)] and value is None:
            return None
        return self._optional.write(value) if self._optional else super().write(value)

    def member_for(self, value: Any) -> Shape:
        holders = [member for member in self.members if member.holds(value)]
        return next((one for one in holders if one.matches(value)), holders[0] if holders else self)

    def encode(self, value: Any) -> Any:
        member = self.member_for(value)
        data = member.write(value)
        inner, note = notes.split(data)
        if "type" in note or self._claims[type(inner)] == 1:
            return data
        if self._namesakes[member.name] > 1:
            return self.catalog.write_with_class(value)
        return Noted(inner, {**note, "as": member.name})

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if self._optional and self._claims[type(None)]:
            return None if data is None else self._optional.decode(data, note, exact)
        return self._chosen(data, note, exact)[1]

    def member(self, data: Any, note: Note, key: str) -> tuple[Shape, Any]:
        candidates = list(self._candidates(data, note))
        named = candidates and (len(candidates) == 1 or candidates[0].name == note.get("as"))
        shape = candidates[0] if named else self._chosen(data, note, "as" in note)[0]
        return shape.member(data, note, key)

    def read_unchecked(self, data: Any) -> Any:
        """Validating it says which member it is."""
        try:
            value = self.check(notes.plain(data))
        except Exception:
            return super().read_unchecked(data)
        return next((member.read(data) for member in self.members if member.holds(value)), value)

    def _chosen(self, data: Any, note: Note, exact: bool) -> tuple[Shape, Any]:
        misfit = Misfit(f"it is not a {self.name}")
        for member in self._candidates(data, note):
            try:
                return member, member.decode(data, note, exact)
            except Misfit as error:
                misfit = error
        raise misfit

    def _candidates(self, data: Any, note: Note) -> Iterator[Shape]:
        """The likeliest first. Data that the engine joined, or that a plain type wrote, names no member."""
        fitting = [one for one in self.members if type(data) in one.json_types]
        first_item = notes.split(data[0])[1].get("as") if type(data) is list and data else None

        def unlikelihood(member: Shape) -> tuple[bool, ...]:
            by_item = isinstance(member, Items) and any(shape.name == first_item for shape in member.shapes)
            return member.name != note.get("as"), not by_item, not (member.is_json and member.holds(data))

        yield from sorted(fitting, key=unlikelihood) if len(fitting) > 1 else fitting or self.members


def _members_of(shape: Shape) -> list[Shape]:
    return shape.members if isinstance(shape, Union) else [shape]
