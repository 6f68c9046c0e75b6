"""Checks the values of one type where they enter, and stores and restores them unchanged from then on."""

import contextlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.stored_schemas import StoredSchema, UnknownField
from ledgerflow.common.errors import BuildError, InvalidInput
from ledgerflow.models.values import core_schemas, notes, payloads
from ledgerflow.models.values.checking import NOTHING_SEEN, Seen
from ledgerflow.models.values.schemas import Schema
from ledgerflow.models.values.shapes import classes
from ledgerflow.models.values.shapes.base import JSON_TYPES, Misfit, Shape, problems
from ledgerflow.models.values.shapes.catalog import Catalog
from ledgerflow.models.values.shapes.records import Dataclass, Model


class Codec:
    """`what` names the value in errors, which are `InvalidInput`. Stored data is JSON data with notes."""

    def __init__(self, type_: Any, what: str) -> None:
        self.type = type_
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(type_)
            self.schema: Schema = self.adapter.json_schema(by_alias=False, schema_generator=StoredSchema)
        except UnknownField as field:
            raise BuildError(
                f"{what} has the type {typecheck.describe(type_)}, whose field {field} has no JSON Schema, so callers "
                "cannot check it. Give it one with pydantic's WithJsonSchema, or use a model or plain data."
            ) from None
        except PydanticUserError:
            raise BuildError(
                f"{what} has the type {typecheck.describe(type_)}, which cannot be stored as JSON. Use a pydantic "
                "model, a dataclass or plain data; inject clients with Annotated[..., Resource(factory)]."
            ) from None
        self.catalog = Catalog(self.adapter.core_schema)

    @cached_property
    def shape(self) -> Shape:
        return self.catalog.root

    @cached_property
    def needs_worker(self) -> bool:
        """Whether its code may refuse or change a value that its JSON Schema allows."""
        return not all(map(core_schemas.is_expressible, self.shape.nodes))

    @cached_property
    def is_plain(self) -> bool:
        """Its values are JSON data, so they are stored as they are."""
        return self.shape.is_json and not self.shape.has_any

    @cached_property
    def _has_union(self) -> bool:
        return any(node["type"] == "union" for node in self.shape.nodes)

    @cached_property
    def _only_refuses(self) -> bool:
        """Nothing in it changes a value that is of this type already."""
        nodes = core_schemas.walk(self.shape.node, self.catalog.definitions, into_records=False)
        return not any(map(core_schemas.may_rewrite, nodes))

    @cached_property
    def _relatives(self) -> dict[str, str]:
        """Its classes' names, by those of their bases and subclasses, which have validators in common with them."""
        own = [node["cls"] for node in self.shape.nodes if node["type"] in core_schemas.RECORDS]
        names = {other.__name__: cls.__name__ for cls in own for other in (*cls.__mro__, *classes.descendants([cls]))}
        return names | {cls.__name__: cls.__name__ for cls in own}

    @cached_property
    def _stores_no_nan(self) -> bool:
        """Shapes refuse NaN, but a plain type's values do not pass through them."""
        return not self.is_plain or all(node["type"] != "float" for node in self.shape.nodes)

    def check(self, value: Any, what: str, seen: Seen = NOTHING_SEEN) -> Any:
        """Validate what is not yet of this type."""
        shape = self.shape
        if isinstance(shape, Model | Dataclass) and shape.holds(value):
            return value
        is_typed = self._has_union and shape.holds(value)
        checked = self._validate(value, what, seen, is_json=not is_typed)
        # pydantic may prefer another member, and make a model of the dict in `Model | dict`.
        return value if is_typed and self._only_refuses else checked

    def admit(self, data: Any, what: str) -> Any:
        """Validate what a caller has offered."""
        if (objects := notes.split(data)[1].get("offered")) is not None:
            with contextlib.suppress(Misfit, InvalidInput):  # The caller may have classes of its own.
                return self.check(self.catalog.anything.read(objects), what)
        return self._validate(notes.plain(data), what)

    def admit_edit(self, edit: Any, what: str) -> Any:
        """Validate the parts of a compared edit that have changed."""
        try:
            return self.shape.checker.check_edit(edit)
        except ValidationError as error:
            raise self._unfit(what, problems(error)) from None
        except Misfit as misfit:
            raise self._unfit(what, misfit) from None

    def store(self, value: Any, what: str) -> Any:
        """For a value that was checked."""
        if self.is_plain:
            return value
        try:
            if self.shape.name == "any":
                return self._store_untyped(value)
            data = self.shape.write(value)
            return data if self.shape.is_json else self._signed(data, value)
        except (Misfit, RecursionError) as error:
            raise _unstorable(what, error) from None

    def store_passed(self, value: Any, what: str) -> Any:
        """For a part of another value, whatever the validators of that one have made of it."""
        try:
            return self._signed(self.catalog.loose_root.write(value), value)
        except (Misfit, RecursionError) as error:
            raise _unstorable(what, error) from None

    def text(self, data: Any, what: str, limit: int = payloads.MAX_BYTES) -> str:
        try:
            return payloads.dumps(data, what, limit, is_finite=self._stores_no_nan)
        except InvalidInput:
            if self.is_plain:  # It has not been looked through, which names the field.
                try:
                    self.catalog.anything.write(notes.plain(data))
                except (Misfit, RecursionError) as error:
                    raise _unstorable(what, error) from None
            raise

    def dump(self, value: Any, what: str, limit: int = payloads.MAX_BYTES) -> str:
        return self.text(self.store(self.check(value, what), what), what, limit)

    def restore(self, data: Any, what: str, shape: Shape | None = None) -> Any:
        """`shape` is that of a part."""
        try:
            return (shape or self.shape).read(data)
        except Misfit as misfit:
            raise self._unfit(what, misfit) from None

    def restore_foreign(self, data: Any, what: str) -> Any:
        """For a caller who names a type, which may or may not be the one that stored the data."""
        note, own = notes.split(data)[1], [one.name for one in getattr(self.shape, "members", [self.shape])]
        stored_as = re.sub(r"\w+", lambda word: self._relatives.get(word[0], word[0]), note.get("as", ""))
        if stored_as in ("", *own) and not note.get("untyped"):
            with contextlib.suppress(InvalidInput):
                if self.shape.holds(value := self.restore(data, what)):
                    return value
        return self.convert([(self.catalog.anything, data)], what, NOTHING_SEEN, as_list=False)

    def restore_bare(self, data: Any, what: str) -> Any:
        """For data that is known to have no notes, which spares the search for them."""
        if self.shape.name == "any":
            return data
        return self.restore(data, what) if self.shape.runs_users_code else self._validate(data, what)

    def restore_all_bare(self, items: list[Any], what: str, shape: Shape) -> list[Any]:
        """Like `restore` for each, of data that is known to have no notes, and whose type has no code of its own."""
        try:
            return list(map(shape.check, items))
        except Misfit as misfit:
            raise self._unfit(what, misfit) from None

    def convert(self, parts: list[tuple[Shape, Any]], what: str, seen: Seen, *, as_list: bool) -> Any:
        """For a reader that asks for this type: the data that another shape has stored, or a list of such."""

        def checked(values: list[Any], seen: Seen) -> Any:
            return self.check(values if as_list else values[0], what, seen)

        found = [one for _, data in parts for one in notes.all_in(data)]
        for one in found:
            one.note.pop("untyped", None)
        try:
            # This type's own catalog knows the classes that data with no declared type is likely to name.
            shapes = (self.catalog.anything if shape.name == "any" else shape for shape, _ in parts)
            return checked(
                [self.restore(data, what, shape) for shape, (_, data) in zip(shapes, parts, strict=True)], seen
            )
        except InvalidInput:
            if not (found and any(shape.has_any for shape, _ in parts)):
                raise
        return checked([notes.plain(data) for _, data in parts], NOTHING_SEEN)  # Its data may fit where it does not.

    def _validate(self, value: Any, what: str, seen: Seen = NOTHING_SEEN, *, is_json: bool = True) -> Any:
        try:
            return self.shape.checker.check(value, seen, is_json=is_json)
        except ValidationError as error:
            raise self._unfit(what, problems(error)) from None

    def _store_untyped(self, value: Any) -> Any:
        if type(value) not in JSON_TYPES and isinstance(value, Iterator):  # Such as what `map` gives.
            value = list(value)
        data = self.catalog.write_for_any_reader(value)
        return notes.noted(data, {"untyped": True}) if data is not value and notes.any_in(data) else data

    def _signed(self, data: Any, value: Any) -> Any:
        """Its reader may declare a union, as after a `route` whose branches give different types."""
        return data if data is None else notes.noted(data, {"as": self.shape.member_for(value).name})

    def _unfit(self, what: str, problem: object) -> InvalidInput:
        return InvalidInput(f"{what} does not fit {typecheck.describe(self.type)}: {problem}", detail=str(problem))


def _unstorable(what: str, error: Misfit | RecursionError) -> InvalidInput:
    if isinstance(error, RecursionError):
        return payloads.too_deep(what)
    return InvalidInput(f"{what} cannot be stored as it is: {error}.")
