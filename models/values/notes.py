"""What plain JSON cannot say about a value, such as its class or its time zone, stands beside it in a note.

In stored text it reads `{#"note":{...},"value":...}`. That opening is not JSON, so no data can pass for a note, and a
reader that knows nothing of notes fails instead of misreading. Texts with notes can still be joined like any JSON.

| Key | Says |
| --- | --- |
| `as` | which type, or member of a union, wrote it. All that lies inside was written as it was, by no serializer |
| `type` | its class, where that is not the declared one |
| `untyped` | a node with no annotation returned it, so a reader with none gets plain data |
| `secret` | true if it is masked whole, or the secrets that its text quotes |
| `offered` | the objects that a caller passed, where `value` is how their class spells them |
| `unset`, `hidden`, `private`, `attributes` | a record's unset and excluded fields, and what it holds besides fields |
| `root` | the note of a root model's one field |
| `zone`, `fold`, `keys`, `maxlen`, `factory`, `base64`, `serialized` | the rest of a time, a container or bytes |
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from ledgerflow.common.scrubbing import MASK as MASK

OPENING = '{#"note":'
_KEY = os.urandom(8).hex()  # Stands for the opening while the json module is at work. It is never stored.
_STAND_IN = f'{{"{_KEY}":'

Note = dict[str, Any]
NO_NOTE: Any = MappingProxyType({})


@dataclass(slots=True)
class Noted:
    value: Any
    note: Note
    is_alone: bool = False  # It is known that `value` holds no notes.

    def for_json(self) -> dict[str, Any]:
        return {_KEY: self.note, "value": self.value}


_NESTED = {dict, list, Noted}


def noted(data: Any, note: Note) -> Any:
    """`data` with these facts too. Those that it has already are kept."""
    if not note:
        return data
    return Noted(data.value, note | data.note) if type(data) is Noted else Noted(data, note)


def split(data: Any) -> tuple[Any, Note]:
    return (data.value, data.note) if type(data) is Noted else (data, NO_NOTE)


def sealed(text: str) -> str:
    """Finishes the text of data that `Noted.for_json` has helped to encode."""
    return text.replace(_STAND_IN, OPENING)


def are_in(text: str) -> bool:
    """Whether stored text has notes. A search for one character is many times as fast, and often enough."""
    return "#" in text and OPENING in text


def parse(text: str) -> Any:
    """Stored text as data with its notes."""
    if not are_in(text):
        return json.loads(text)
    valid = text.replace(OPENING, _STAND_IN)
    if text.rfind(OPENING) == 0:  # Only the whole has a note, which spares a call for each object inside.
        fields = json.loads(valid)
        return Noted(fields["value"], fields[_KEY], is_alone=True)
    return json.loads(valid, object_hook=_note_or_object)


def _note_or_object(fields: dict[str, Any]) -> Any:
    return noted(fields["value"], fields[_KEY]) if _KEY in fields else fields


def plain(data: Any, *, masked: bool = False) -> Any:
    """A copy without notes."""
    if type(data) is Noted:
        secret = masked and data.note.get("secret")
        if secret is True:
            return MASK
        data = plain(data.value, masked=masked)
        for quoted in secret or ():
            data = data.replace(quoted, MASK)
        return data
    if type(data) is dict:
        return {key: plain(item, masked=masked) for key, item in data.items()}
    return [plain(item, masked=masked) for item in data] if type(data) is list else data


def copied(data: Any) -> Any:
    """A copy with its notes. `copy.deepcopy` takes several times as long."""
    if type(data) is dict:
        return {key: copied(item) if type(item) in _NESTED else item for key, item in data.items()}
    if type(data) is list:
        return [copied(item) if type(item) in _NESTED else item for item in data]
    return Noted(copied(data.value), copied(data.note)) if type(data) is Noted else data


def all_in(data: Any) -> Iterator[Noted]:
    """Outer ones first. Those inside a note count too."""
    waiting = [data]
    while waiting:
        data = waiting.pop()
        if type(data) is Noted:
            yield data
            waiting += (data.value, data.note)
        elif type(data) is dict:
            waiting += data.values()
        elif type(data) is list:
            waiting += data


def any_in(data: Any) -> bool:
    return next(all_in(data), None) is not None


def inherited(whole: Note, part: Any) -> Any:
    """A field or an item, with what the note of the value around it says about it too."""
    if not whole:
        return part
    note = {key: True for key in ("untyped", "secret") if whole.get(key)}
    return noted(part, note | {"as": ""} if "as" in whole or "type" in whole else note)
