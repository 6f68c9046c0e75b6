"""Compares a person's edit with the stored value that they were shown.

What they left alone was checked already, and may hold more than they saw. So it stays as it was stored.
"""

from typing import Any

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import notes
from ledgerflow.models.values.notes import MASK

MOST_COMPARED = 200  # Changed items of one list, when each has to be compared with each.
_ABOUT_THE_WHOLE = ("as", "type", "untyped", "hidden", "private", "attributes", "keys", "maxlen", "factory")


class Unchanged:
    """To a validator that looks at the whole edit, it is the plain value."""

    stored: Any


class Changed:
    """A dict or a list in which something has changed."""

    stored: Any


_UNCHANGED = {cls: type(cls.__name__, (Unchanged, cls), {}) for cls in (int, float, str, list, dict)}
_CHANGED = {cls: type(cls.__name__, (Changed, cls), {}) for cls in (list, dict)}


def unchanged(stored: Any) -> Any:
    """None, True and False can carry no mark."""
    data = notes.plain(stored)
    return _marked(_UNCHANGED[type(data)](data), stored) if type(data) in _UNCHANGED else data


def unchanged_key(text: str, stored: Any) -> Any:
    return _marked(_UNCHANGED[str](text), stored)


def compared(stored: Any, edited: Any) -> Any:
    """The edit, with its parts marked as `Unchanged` or `Changed`. Those that are new have no mark."""
    if is_same(stored, edited):
        return unchanged(stored)
    before, note = notes.split(stored)
    if type(before) is type(edited) is dict:
        parts: Any = {key: compared(before[key], item) if key in before else item for key, item in edited.items()}
    elif type(before) is type(edited) is list:
        pairs = zip(_counterparts(before, edited), edited, strict=True)
        parts = [item if index is None else compared(before[index], item) for index, item in pairs]
    elif note.get("secret") and isinstance(edited, str) and MASK in edited:
        return _with_secret(note["secret"], edited)
    else:
        return edited
    return _marked(_CHANGED[type(parts)](parts), stored)


def merged(edit: Any) -> Any:
    """The data to store for a compared edit, if its type has no validators."""
    if isinstance(edit, Unchanged):
        return edit.stored
    if not isinstance(edit, Changed):
        return edit
    before, old = notes.split(edit.stored)
    note = {key: old[key] for key in (*_ABOUT_THE_WHOLE, "secret") if key in old}
    if isinstance(edit, list):
        return notes.noted([merged(item) for item in edit], note)
    assert isinstance(edit, dict)
    if unset := [name for name in old.get("unset", ()) if name not in edit or is_same(before[name], edit[name])]:
        note["unset"] = unset
    return notes.noted({key: as_secret_as(before.get(key), merged(item)) for key, item in edit.items()}, note)


def as_secret_as(stored: Any, replacement: Any) -> Any:
    secret = notes.split(stored)[1].get("secret")
    return notes.noted(replacement, {"secret": True}) if secret is True else replacement


def is_unchanged_at(edit: Any, path: tuple[str | int, ...]) -> bool:
    for key in path:
        if isinstance(edit, Unchanged):
            break
        edit = edit.get(key) if isinstance(edit, dict) else edit[key]
    return isinstance(edit, Unchanged)


def is_same(stored: Any, edited: Any) -> bool:
    """As JSON: 1.0 is 1, which a browser cannot keep apart, but true is not. A mask stands for its secret."""
    data, note = notes.split(stored)
    if note.get("secret") and edited == notes.plain(stored, masked=True):
        return True
    if isinstance(data, dict) and isinstance(edited, dict):
        return data.keys() == edited.keys() and all(is_same(item, edited[key]) for key, item in data.items())
    if isinstance(data, list) and isinstance(edited, list):
        return len(data) == len(edited) and all(map(is_same, data, edited))
    return bool(data == edited) and isinstance(data, bool) == isinstance(edited, bool)


def _with_secret(secret: Any, edited: str) -> str:
    if secret is True or len(secret) > 1:
        raise InvalidInput(f"An edited text still has {MASK} in it. Type the secret's value in, or take it out.")
    return edited.replace(MASK, secret[0])


def _counterparts(before: list[Any], after: list[Any]) -> list[int | None]:
    """Which old item each new one was, though items may have been added, removed or moved."""
    found: list[int | None] = [
        i if i < len(before) and is_same(before[i], new) else None for i, new in enumerate(after)
    ]
    free = dict.fromkeys(sorted(set(range(len(before))) - set(found)))
    by_text: dict[str, list[int]] = {}
    for old in free:
        by_text.setdefault(repr(notes.plain(before[old])), []).append(old)
    for new, item in enumerate(after):
        if found[new] is None and (twins := by_text.get(repr(item))):
            found[new] = old = twins.pop(0)
            del free[old]
    rest = [new for new, old in enumerate(found) if old is None]
    if len(rest) * len(free) > MOST_COMPARED**2:
        pairs = list(zip(rest, free, strict=False))
    else:
        alike = [(-_likeness(before[old], after[new]), abs(old - new), new, old) for new in rest for old in free]
        pairs = [(new, old) for likeness, distance, new, old in sorted(alike) if likeness or not distance]
    for new, old in pairs:
        if found[new] is None and old in free:
            found[new] = old
            del free[old]
    return found


def _likeness(stored: Any, edited: Any) -> int:
    data = notes.split(stored)[0]
    if not (isinstance(data, dict) and isinstance(edited, dict)):
        return 0
    return sum(key in edited and is_same(item, edited[key]) for key, item in data.items())


def _marked(part: Any, stored: Any) -> Any:
    part.stored = stored
    return part
