"""Shapes of single values."""

import base64
import math
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from pydantic_core import SchemaValidator, to_jsonable_python

from ledgerflow.models.values import notes
from ledgerflow.models.values.core_schemas import Node
from ledgerflow.models.values.notes import Note, Noted
from ledgerflow.models.values.shapes.base import Misfit, Shape, problems
from ledgerflow.models.values.shapes.lazy import lazy

if TYPE_CHECKING:
    from ledgerflow.models.values.shapes.catalog import Catalog

NoneType = type(None)
NATIVE: dict[str, type] = {"none": NoneType, "bool": bool, "int": int, "float": float, "str": str}
AS_TEXT: dict[str, type] = {"decimal": Decimal, "uuid": UUID, "date": date, "timedelta": timedelta}
TIMES: dict[str, type] = {"datetime": datetime, "time": time}
CLASSES = NATIVE | AS_TEXT | TIMES | {"bytes": bytes}


@cache
def _parser(kind: str) -> SchemaValidator:
    """With no constraints: those were checked when the value entered."""
    return SchemaValidator({"type": kind, "allow_inf_nan": True} if kind == "decimal" else {"type": kind})


class Scalar(Shape):
    def __init__(self, catalog: "Catalog", node: Node, loose: bool) -> None:
        super().__init__(catalog, node, loose)
        self.cls = CLASSES[node["type"]]
        self.as_is = self.cls if self.cls in (NoneType, bool, int, str) else None  # A float may be NaN.

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return (self.cls,) if self.name in NATIVE else (str,)

    def matches(self, value: Any) -> bool:
        return type(value) is self.cls

    def encode(self, value: Any) -> Any:
        if self.cls is float and not math.isfinite(value):
            raise Misfit("JSON has no NaN or infinity. Use None, or a Decimal")
        return value if self.name in NATIVE else to_jsonable_python(value)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        if type(data) is self.cls:
            return data
        try:
            return _parser(self.name).validate_python(data)
        except ValidationError as error:
            raise Misfit(problems(error)) from None


class Bytes(Scalar):
    def encode(self, value: bytes) -> Any:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return Noted(base64.b64encode(value).decode(), {"base64": True})

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        return base64.b64decode(data) if "base64" in note else super().decode(data, note, exact)


class Time(Scalar):
    """A datetime or a time. Its text has an offset at most, so a note keeps the zone, which knows of summer time."""

    def encode(self, value: datetime | time) -> Any:
        note: Note = {"fold": 1} if value.fold else {}
        zone = value.tzinfo
        if isinstance(zone, ZoneInfo) and zone.key:
            note["zone"] = zone.key
        elif zone is not None and ((offset := zone.utcoffset(None)) is None or offset % timedelta(minutes=1)):
            raise Misfit(f"its time zone, a {type(zone).__name__}, cannot be stored. Use zoneinfo.ZoneInfo(name)")
        elif type(zone) is timezone and (name := zone.tzname(None)) != timezone(zone.utcoffset(None)).tzname(None):
            note["zone"] = [name]
        return notes.noted(to_jsonable_python(value), note)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        value, zone = super().decode(data, note, exact), note.get("zone")
        if zone is not None:
            value = value.replace(tzinfo=ZoneInfo(zone) if type(zone) is str else timezone(value.utcoffset(), *zone))
        return value.replace(fold=1) if "fold" in note else value


class Member(Shape):
    """Of an Enum."""

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return tuple({type(notes.plain(self.encode(member))) for member in self.node["cls"]})

    def matches(self, value: Any) -> bool:
        return type(value) is self.node["cls"]

    def encode(self, value: Enum) -> Any:
        data = self.catalog.anything.write(value.value)
        return Noted(notes.plain(data), {"hidden": data}) if notes.any_in(data) else data

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        try:
            return self.node["cls"](self.catalog.anything.read(note.get("hidden", data), True))
        except ValueError:
            raise Misfit(f"it is not a member of {self.name}") from None


class Literal(Shape):
    @lazy
    def _written(self) -> list[tuple[Any, Any]]:
        return [(value, notes.plain(self.catalog.anything.write(value))) for value in self.node["expected"]]

    @lazy
    def json_types(self) -> tuple[type, ...]:
        return tuple({type(data) for _, data in self._written})

    def matches(self, value: Any) -> bool:
        return any(_is(value, one) for one in self.node["expected"])

    def encode(self, value: Any) -> Any:
        data = next(data for one, data in self._written if _is(value, one))
        return data if self.decode(data, notes.NO_NOTE, True) == value else self.catalog.write_with_class(value)

    def decode(self, data: Any, note: Note, exact: bool) -> Any:
        for value, written in self._written:
            if _is(data, written):
                return value
        raise Misfit("it is not one of the Literal's values")


def _is(one: Any, other: Any) -> bool:
    return type(one) is type(other) and one == other
