"""Runs a type's validators, on those parts of a value that they have not seen before."""

import contextlib
import json
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import SchemaValidator, core_schema

from ledgerflow.models.values import core_schemas, edit_checks, notes
from ledgerflow.models.values.core_schemas import Function, Node
from ledgerflow.models.values.edit_checks import Validate
from ledgerflow.models.values.shapes.base import Misfit
from ledgerflow.models.values.shapes.lazy import lazy
from ledgerflow.models.values.shapes.records import Record

if TYPE_CHECKING:
    from ledgerflow.models.values.shapes.catalog import Catalog

_HOLDERS = ("model-field", "dataclass-field", "typed-dict-field", "named-tuple-field")
_CLOSE = {"date", "decimal"}  # In unions such as `datetime | date`, pydantic tells them apart only when it reads JSON.


@dataclass(frozen=True)
class Seen:
    """A bare `int` cannot show that a validator has made it, as a model's instance does. This says so instead."""

    validators: Collection[Function] = ()
    in_records: bool = False  # Also where they belong to a field.
    # The ids of the objects that are known to be their results. Others are tested, but kept as they are.
    objects: Collection[int] | None = None


NOTHING_SEEN = Seen()
_seen: ContextVar[Seen] = ContextVar("ledgerflow_seen", default=NOTHING_SEEN)


class Checker:
    """Each method raises `ValidationError`."""

    def __init__(self, catalog: "Catalog", node: Node) -> None:
        self._catalog, self._node = catalog, node
        self._nodes = list(core_schemas.walk(node, catalog.definitions))
        kinds = {one["type"] for one in self._nodes}
        self.has_close_union = "union" in kinds and bool(kinds & _CLOSE)
        self._has_functions = any(
            core_schemas.validator_of(one) or core_schemas.runs_users_code(one) for one in self._nodes
        )

    def check(self, value: Any, seen: Seen = NOTHING_SEEN, *, is_json: bool = True) -> Any:
        """Instances of models and dataclasses pass untouched. Text in JSON may stand for a date or a decimal."""
        if is_json and self.has_close_union and not seen.validators and (text := _plain_json(value)):
            return self._for_data.validate_json(text, strict=False, by_name=True)
        if not self._has_functions:
            return self._for_data.validate_python(value, strict=False, by_name=True)
        token = _seen.set(seen)
        try:
            return self._for_objects.validate_python(value, strict=False, by_name=True)
        finally:
            _seen.reset(token)

    def check_edit(self, edit: Any) -> Any:
        """For what `edits.compared` gave."""
        return self._for_edits.validate_python(edit, strict=False, by_name=True)

    @lazy
    def _for_data(self) -> SchemaValidator:
        return self._validator(objects=False, edits=False)

    @lazy
    def _for_objects(self) -> SchemaValidator:
        return self._validator(objects=True, edits=False)

    @lazy
    def _for_edits(self) -> SchemaValidator:
        return self._validator(objects=True, edits=True)

    def _validator(self, *, objects: bool, edits: bool) -> SchemaValidator:
        rewrite = _Rewrite(self._catalog, objects, edits)
        inner = rewrite.position(self._node, in_record=False)
        schema: Any = inner
        if definitions := self._catalog.definitions:
            inner.pop("ref", None)
            schema = core_schema.definitions_schema(inner, [rewrite.node(one, False) for one in definitions.values()])
        return SchemaValidator(schema, _use_prebuilt=False)  # Or models would keep their own validators.


@dataclass
class _Rewrite:
    """Copies a schema, with a function of ours around each node that may have to be passed over."""

    catalog: "Catalog"
    objects: bool
    edits: bool

    def position(self, node: Node, in_record: bool) -> Node:
        """A place that holds a value: a field, an item, or the whole."""
        if node["type"] == "default":
            return node | {"schema": self.position(node["schema"], in_record)}
        copy = self.node(node, in_record)
        return _around(copy, partial(edit_checks.part, self.catalog.shape_for(node, False))) if self.edits else copy

    def node(self, node: Node, in_record: bool, *, outermost: bool = True) -> Node:
        record = core_schemas.record_of(node) if outermost else None
        inside = in_record or record is not None
        marks_entries = self.edits and "keys_schema" in node and self.catalog.shape_for(node, False).runs_users_code

        def child(one: Node, key: str) -> Any:
            if key in ("items_schema", "values_schema") or node["type"] in _HOLDERS:
                return self.position(one, inside)
            if key == "keys_schema" and marks_entries:
                return _around(self.position(one, inside), _read_key)
            own = node["type"] in core_schemas.AROUND and (record is not None or not outermost)
            copy = self.node(one, inside, outermost=not own)
            if key == "keys_schema" and one["type"] not in ("str", "any"):
                return _around(copy, _read_key)
            if node["type"] == "union" and self.objects and one in node["choices"]:
                return copy, self.catalog.shape_for(one, False).name  # Or errors would name our function.
            return copy

        copy = core_schemas.mapped(node, child)
        if marks_entries:
            return _around(copy, edit_checks.entries)
        if copy["type"] == "literal":
            return _around(copy, partial(self._literal, node)) if not core_schemas.is_json(node) else copy
        if not (self.objects and outermost):
            return copy
        if record is not None:
            return _around(copy, partial(self._record, node, _checked_classes(record)))
        if function := core_schemas.validator_of(node):
            return _around(copy, partial(_unless_seen, function, in_record))
        return copy

    def _literal(self, node: Node, value: Any, validate: Validate) -> Any:
        """pydantic does not take an Enum's value for the member."""
        with contextlib.suppress(Misfit):
            value = self.catalog.shape_for(node, False).decode(value, notes.NO_NOTE, True)
        return validate(value)

    def _record(self, node: Node, checked: tuple[type, ...], value: Any, validate: Validate) -> Any:
        if isinstance(value, checked):
            return value
        if not self.edits:
            return validate(value)
        shape = self.catalog.shape_for(node, False)
        assert isinstance(shape, Record)
        return edit_checks.record(shape, value, validate)


def _unless_seen(function: Function, in_record: bool, value: Any, validate: Validate) -> Any:
    seen = _seen.get()
    if not seen.validators or (in_record and not seen.in_records) or function not in seen.validators:
        return validate(value)
    if seen.objects is not None and id(value) not in seen.objects:
        result = validate(value)
        return value if type(result) is type(value) else result
    return value


def _checked_classes(record: Node) -> tuple[type, ...]:
    """An instance of a generic model with no parameters still has to fit them, unless validators would run again."""
    origin = record.get("generic_origin")
    decorators = getattr(origin, "__pydantic_decorators__", None)
    has_validators = decorators and (decorators.field_validators or decorators.model_validators)
    return (record["cls"], origin) if origin and has_validators else (record["cls"],)


def _around(node: Node, function: Callable[[Any, Validate], Any]) -> Node:
    inner: Any = {key: part for key, part in node.items() if key != "ref"}
    return dict(core_schema.no_info_wrap_validator_function(function, inner, ref=node.get("ref")))


def _read_key(key: Any, validate: Validate) -> Any:
    """A key that is not text comes as its JSON."""
    try:
        return validate(key)
    except ValidationError as refused:
        try:
            return validate(json.loads(key))
        except (TypeError, ValueError):
            raise refused from None


def _plain_json(data: Any) -> bytes | None:
    """None if it is more than plain data, as a node's return value may be."""
    try:
        text = json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError):
        return None
    return text if repr(json.loads(text)) == repr(data) else None
