"""A value that a caller hands in: an input, a signal, an edit, an answer, or an output given by hand."""

import json
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import partial
from typing import Any, NamedTuple

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import edits, notes, payloads, redaction, schemas
from ledgerflow.models.values.notes import Noted
from ledgerflow.models.values.schemas import Schema

_SAID_BY_THE_SCHEMA = {"type", "as", "secret", "keys"}  # Notes that add nothing to a value of the declared type.
_encode = json.JSONEncoder().encode


class Offer(NamedTuple):
    text: str
    needs_worker: bool


def offer(value: Any, schema: Schema, what: str, *, has_validators: bool, is_input: bool = False) -> Offer:
    """Refuses what the schema refuses."""
    if type(value) is Noted:  # It was offered before, as a schedule's input is.
        return Offer(payloads.dumps(value, what), True)
    if _is_plain(value):
        return Offer(schemas.checked(value, schema, what), has_validators)
    whole = offered_objects(value, schema, what, has_validators=has_validators, is_input=is_input)
    return whole or Offer(schemas.checked(_spelt(value, is_input, []), schema, what), has_validators)


def edit(value: Any, subject: str, schema: Schema, name: str, *, has_validators: bool, editable: bool) -> Offer | None:
    """For the approval `name`, whose stored `subject` a person was shown. None if it changes nothing."""
    what, stored = f"The edited value for {name!r}", notes.parse(subject)
    spelt, before = spelled(value, schema, what), notes.plain(stored)
    data = redaction.restore(spelt, before, schema, what)
    if edits.is_same(stored, data):
        return None
    if not editable:
        raise InvalidInput(f"{name!r} cannot be edited. Approve it as it is, or reject it with a comment.")
    if data == spelt and (whole := offered_objects(value, schema, what, has_validators=has_validators)):
        return whole
    if _is_plain(value):  # An instance of a subclass has fields of its own.
        schemas.refuse_unknown_fields(data, before, schema, what)
    marked = edits.compared(stored, data)
    merged = edits.as_secret_as(stored, edits.merged(marked))
    schemas.checked(edits.with_hidden(merged), schema, what, excused=partial(edits.is_unchanged_at, marked))
    has_other_class = any("type" in one.note for one in notes.all_in(stored))  # It may have validators too.
    merged = redaction.noting_copies(merged, redaction.secrets_in(stored, {}))
    return Offer(payloads.dumps(merged, what), has_validators or has_other_class)


def spelled(value: Any, schema: Schema, what: str, *, is_input: bool = False) -> Any:
    """As plain data, with the schema's names."""
    data = schemas.respelled(value if _is_plain(value) else _spelt(value, is_input, []), schema, what)
    return json.loads(payloads.dumps(data, what))


def offered_objects(
    value: Any, schema: Schema, what: str, *, has_validators: bool, is_input: bool = False
) -> Offer | None:
    """None if plain data says all that there is to say.

    A model's instance was validated when it was made, and may hold more than its JSON. So it goes as it is.
    """
    if _is_plain(value):
        return None
    from ledgerflow.models.values.shapes import catalog  # Only callers who pass objects load pydantic.
    from ledgerflow.models.values.shapes.base import Misfit

    records: list[type] = []
    try:
        spelt = _spelt(value, is_input, records)
        exact = catalog.UNDECLARED.write_for_any_reader(value)
    except RecursionError:
        raise payloads.too_deep(what) from None
    except Misfit as misfit:
        if records and has_validators:
            raise InvalidInput(f"{what} cannot be stored as it is: {misfit}.") from None
        return None
    secrets = redaction.secrets_in(exact, {})
    titles = set(_titles(schema))
    try:
        text = schemas.checked(spelt, schema, what)
    except InvalidInput:
        if not any(base.__name__ in titles for cls in records for base in cls.__mro__):
            raise
        text = payloads.dumps(spelt, what)  # The schema is about what validators take, not about what they make.
    else:
        fields, note = notes.split(exact)
        matters = fields if is_input and "hidden" not in note else exact  # Nodes get an input's fields, not the whole.
        adds_nothing = all(one.note.keys() <= _SAID_BY_THE_SCHEMA for one in notes.all_in(matters))
        adds_nothing = adds_nothing and set(secrets) <= set(redaction.secrets_in(json.loads(text), schema))
        if adds_nothing and all(cls.__name__ in titles for cls in records) and not (records and has_validators):
            return None
    shown = redaction.noting_copies(json.loads(text), secrets)  # The schema may not know of them.
    return Offer(payloads.dumps(notes.noted(shown, {"offered": exact}), what), True)


def _is_plain(value: Any) -> bool:
    try:
        _encode(value)
    except TypeError:
        return False
    except (ValueError, RecursionError):
        pass  # Storing it says what is wrong.
    return True


def _spelt(value: Any, by_alias: bool, records: list[type]) -> Any:
    """As its classes would send it. The classes of the models and dataclasses that it meets go into `records`."""
    if isinstance(value, dict):
        return {key: _spelt(item, by_alias, records) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt(item, by_alias, records) for item in value]
    if hasattr(value, "model_dump"):
        records.append(type(value))
        _spelt(vars(value), by_alias, records)
        return value.model_dump(by_alias=by_alias, round_trip=True)
    if is_dataclass(value):
        records.append(type(value))
    return value


def _titles(schema: Schema) -> Iterator[str]:
    return (one["title"] for one in (schema, *schema.get("$defs", {}).values()) if "title" in one)
