"""Validates an edit that `edits.compared` has marked. Each function wraps the validator of one node of a schema.

What the person left alone is restored, not validated. A validator that sees both kinds of part, such as a model's or a
list's, also gets the value with no edit: what it does to that was not caused by the edit, and is left out.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from ledgerflow.models.values import core_schemas, edits, notes
from ledgerflow.models.values.edits import Changed, Unchanged
from ledgerflow.models.values.shapes.base import Misfit, Shape
from ledgerflow.models.values.shapes.containers import written_keys
from ledgerflow.models.values.shapes.custom import Validated
from ledgerflow.models.values.shapes.records import Model, Record, RootModel

Validate = Callable[[Any], Any]


def part(shape: Shape, value: Any, validate: Validate) -> Any:
    """A field, an item, a key, or the whole."""
    if isinstance(value, Unchanged):
        with contextlib.suppress(Misfit):
            return value if shape.node["type"] == "any" else shape.read(value.stored, True)
    if not isinstance(value, Changed):
        return validate(value)
    if shape.node["type"] == "any":
        return validate(_by_class(shape, value))
    if isinstance(shape, Validated) and shape.node["type"] in core_schemas.AROUND:
        return _under_validator(shape, value, validate)
    return validate(value)


def entries(value: Any, validate: Validate) -> Any:
    """A dict keeps the keys that it had, and a value that has moved to a new key."""
    if not (isinstance(value, Changed) and isinstance(value, dict)):
        return validate(value)
    before, note = notes.split(value.stored)
    written, added = written_keys(note), [key for key in value if key not in before]
    moved = dict(zip(added, edits.copies(list(before.values()), [value[key] for key in added]), strict=True))
    old_keys = {key: edits.unchanged_key(key, written.get(key, key)) for key in value if key in before}
    return validate({key if key in moved else old_keys[key]: moved.get(key, item) for key, item in value.items()})


def record(shape: Record, value: Any, validate: Validate) -> Any:
    """A model or a dataclass."""
    before = None
    if isinstance(value, Changed):
        with contextlib.suppress(Misfit):  # The edit has made it another member of a union.
            before = shape.read(value.stored, True)
    if isinstance(before, shape.cls) and type(before) is not shape.cls:
        return _by_class(shape, value)
    if isinstance(shape, RootModel) or not isinstance(value, dict):
        return validate(value)
    if type(before) is shape.cls:
        return _changed_record(shape, before, value, validate)
    after = validate(value.copy())
    if refusal := _refusal_across_fields(shape, value, validate):
        raise refusal
    return after


def _changed_record(shape: Record, before: Any, edit: Any, validate: Validate) -> Any:
    stored, note = notes.split(edit.stored)
    hidden = {name: edits.unchanged(data) for name, data in note.get("hidden", {}).items()}

    def unedited() -> dict[str, Any]:
        return hidden | {name: edits.unchanged(data) for name, data in stored.items()}

    after = validate(hidden | edit)
    if refusal := _refusal_across_fields(shape, hidden | edit, validate):
        anyway = _refusal_across_fields(shape, unedited(), validate)
        if _places(refusal) - _places(anyway):
            raise refusal
    if type(after) is not shape.cls:
        return after
    old, new = shape.state(before), shape.state(after)
    untouched = [
        name for name in old if name not in stored or (name in edit and edits.is_same(stored[name], edit[name]))
    ]
    if moved := [name for name in untouched if name not in new or new[name] != old[name]]:
        again: dict[str, Any] = {}
        with contextlib.suppress(ValidationError):
            again = shape.state(validate(unedited()))
        for name in moved:
            if name not in again or again[name] != old[name]:
                shape.put(after, name, old[name])
    if isinstance(shape, Model):
        unset = set(note.get("unset", ())).intersection(untouched)
        after.__pydantic_fields_set__.difference_update(name for name in unset if vars(after)[name] == old[name])
    return after


def _refusal_across_fields(shape: Record, fields: dict[str, Any], validate: Validate) -> ValidationError | None:
    """A field's validator that takes `info` may compare its unchanged field with one that has changed."""
    unchanged = {name: item for name, item in fields.items() if isinstance(item, Unchanged) and name in shape.fields}
    if not (names := [name for name in unchanged if shape.fields[name].shape.takes_info]):
        return None
    try:
        validate(fields | {name: shape.fields[name].shape.read(unchanged[name].stored, True) for name in names})
    except ValidationError as refusal:
        return refusal
    except Exception:  # It cannot take its own result, which says nothing about the edit.
        return None
    return None


def _places(refusal: ValidationError | None) -> set[tuple[str | int, ...]]:
    return {error["loc"] for error in refusal.errors()} if refusal else set()


def _under_validator(shape: Validated, edit: Changed, validate: Validate) -> Any:
    """A validator that would change a list or a dict a second time, as by adding a row, can only refuse its edit."""
    after = validate(edits.with_stored(edit, edit.stored))
    try:
        if edits.is_same(shape.write(after), edit):
            return after
        before = shape.read(edit.stored, True)
        repeats = validate(edits.unedited(edit.stored)) != before
    except (Misfit, ValidationError):
        return after
    return shape.inner.checker.check_edit(edit) if repeats else after


def _by_class(shape: Shape, value: Any) -> Any:
    """Where no declared type says what it is, the class that it was stored with does."""
    if not isinstance(value, Changed):
        return value
    data, note = notes.split(value.stored)
    if "type" in note:
        declared = notes.noted(data, {key: fact for key, fact in note.items() if key not in ("type", "untyped")})
        return shape.catalog.shape_named(note["type"]).checker.check_edit(edits.with_stored(value, declared))
    if isinstance(value, dict):
        return {key: _by_class(shape, item) for key, item in value.items()}
    assert isinstance(value, list)
    return [_by_class(shape, item) for item in value]
