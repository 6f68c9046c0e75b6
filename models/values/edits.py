"""Compares a person's edit with the stored value that they were shown.

What they left alone was checked already, and may hold more than they saw. So it stays as it was stored.
"""

import copy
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
        pairs = list(zip(_counterparts(before, edited), edited, strict=True))
        added = iter(copies(before, [item for index, item in pairs if index is None]))
        parts = [next(added) if index is None else compared(before[index], item) for index, item in pairs]
    elif note.get("base64") and isinstance(edited, str):
        raise InvalidInput("An edit cannot change bytes that are shown as base64. Leave them as they are.")
    elif note.get("secret") and isinstance(edited, str) and MASK in edited:
        return _with_secret(note["secret"], edited)
    else:
        return edited
    return _marked(_CHANGED[type(parts)](parts), stored)


def copies(before: list[Any], added: list[Any]) -> list[Any]:
    """Added items, marked where they repeat an old one. A row that was copied and then changed keeps its amounts."""
    if len(before) * len(added) > MOST_COMPARED**2:
        return added
    return [_copy(before, item) for item in added]


def _copy(before: list[Any], item: Any) -> Any:
    """A copy of a record is a new one, which has nothing of what the person was not shown."""
    if _has_mask(item):
        return item
    if type(item) is not dict:
        return next((unchanged(old) for old in before if is_same(old, item)), item)
    rows = [old for old, _ in map(notes.split, before) if type(old) is dict and old.keys() == item.keys()]
    row = max(rows, key=lambda old: _likeness(old, item), default={})
    return {key: unchanged(row[key]) if row and is_same(row[key], new) else new for key, new in item.items()}


def with_stored(edit: Changed, stored: Any) -> Any:
    """A shallow copy, as an edit of `stored`."""
    return _marked(copy.copy(edit), stored)


def unedited(stored: Any) -> Any:
    """A dict or a list, marked as if it had been edited, though none of its parts was."""
    data = notes.split(stored)[0]
    parts = {key: unchanged(item) for key, item in data.items()} if type(data) is dict else list(map(unchanged, data))
    return _marked(_CHANGED[type(data)](parts), stored)


def unmasked(stored: Any, edited: Any) -> Any:
    """With the true value wherever the edit still has the mask of one, also in an item that was moved."""
    before, note = notes.split(stored)
    if note.get("secret"):
        return notes.plain(stored) if edited == MASK else edited
    if type(before) is type(edited) is dict:
        return {key: unmasked(before.get(key), item) for key, item in edited.items()}
    if type(before) is type(edited) is list:
        pairs = zip(_counterparts(before, edited), edited, strict=True)
        return [item if index is None else unmasked(before[index], item) for index, item in pairs]
    return edited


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


def with_hidden(data: Any) -> Any:
    """Plain data with its excluded fields, which a schema may require."""
    value, note = notes.split(data)
    if type(value) is dict:
        hidden = {} if note.get("secret") or type(note.get("hidden")) is not dict else note["hidden"]
        return {key: with_hidden(item) for key, item in (value | hidden).items()}
    return list(map(with_hidden, value)) if type(value) is list else value


def as_secret_as(stored: Any, replacement: Any) -> Any:
    secret = notes.split(stored)[1].get("secret")
    return notes.noted(replacement, {"secret": True}) if secret is True else replacement


def is_unchanged_at(edit: Any, path: tuple[str | int, ...]) -> bool:
    for key in path:
        if isinstance(edit, Unchanged):
            break
        if isinstance(edit, dict) and key not in edit:
            return True  # The person was not shown it.
        edit = edit[key]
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
        by_text.setdefault(_as_shown(before[old]), []).append(old)
    for new, item in enumerate(after):
        if found[new] is None and (twins := by_text.get(repr(item))):
            found[new] = old = twins.pop(0)
            del free[old]
    rest = [new for new, old in enumerate(found) if old is None]
    if len(rest) * len(free) > MOST_COMPARED**2:
        pairs = list(zip(rest, free, strict=False))
    else:
        alike = [(-_likeness(before[old], after[new]), abs(old - new), new, old) for new in rest for old in free]
        pairs = [
            (new, old)
            for likeness, distance, new, old in sorted(alike)
            if likeness or not (distance or _is_replaced(before[old], after[new]))
        ]
    for new, old in pairs:
        if found[new] is None and old in free:
            found[new] = old
            del free[old]
    _check_masks(before, after, found)
    return found


def _check_masks(before: list[Any], after: list[Any], found: list[int | None]) -> None:
    """Refuses a mask if there is no telling whose secret it stands for."""
    if not any("secret" in one.note for one in notes.all_in(before)):
        return
    in_place = found[: len(before)] == list(range(len(before)))
    true_values: dict[str, set[str]] = {}
    for one in before:
        true_values.setdefault(_as_shown(one), set()).add(repr(notes.plain(one)))

    def is_clear(old: int, item: Any) -> bool:
        if is_same(before[old], item):
            return len(true_values[_as_shown(before[old])]) == 1
        own = _likeness(before[old], item)
        return all(index == old or _likeness(other, item) < own for index, other in enumerate(before))

    for place, (old, item) in enumerate(zip(found, after, strict=True)):
        if _has_mask(item) and (old is None or not (in_place or is_clear(old, item))):
            raise InvalidInput(
                f"Item {place} of an edited list has a masked secret, and it is unclear whose. Type its value in."
            )


def _as_shown(stored: Any) -> str:
    return repr(notes.plain(stored, masked=True))


def _has_mask(edited: Any) -> bool:
    return MASK in repr(edited)


def _is_replaced(stored: Any, edited: Any) -> bool:
    """For a row with no value in common with the one that stood in its place. Only a note knows a subclass."""
    visible = [item for item in edited.values() if item != MASK] if type(edited) is dict else []
    return len(visible) > 1 and "type" not in notes.split(stored)[1]


def _likeness(stored: Any, edited: Any) -> int:
    """How many values two rows have in common. Masks all look alike, so they do not count."""
    data = notes.split(stored)[0]
    if isinstance(data, dict) and isinstance(edited, dict):
        pairs = [(item, edited[key]) for key, item in data.items() if key in edited]
    elif isinstance(data, list) and isinstance(edited, list):
        pairs = list(zip(data, edited, strict=False))
    else:
        return 0
    return sum(_likeness(old, new) or (new != MASK and is_same(old, new)) for old, new in pairs)


def _marked(part: Any, stored: Any) -> Any:
    part.stored = stored
    return part
