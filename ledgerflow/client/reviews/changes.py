"""Where two JSON values differ, for a person to read."""

import difflib
import json
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from ledgerflow.models.documents import Change

MOST = 100  # More changes than this are given as one change of the whole value.
MOST_ALIGNED = 200  # Aligning lists can take quadratic time, so longer stretches are compared place by place.
_ABSENT: Any = object()


def between(before: Any, after: Any) -> list[Change]:
    found = list(islice(_changes(before, after, []), MOST + 1))
    return found if len(found) <= MOST else [{"path": [], "before": before, "after": after}]


def _changes(before: Any, after: Any, path: list[str | int]) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in after | before:
            yield from _changes(before.get(key, _ABSENT), after.get(key, _ABSENT), [*path, key])
    elif isinstance(before, list) and isinstance(after, list):
        for index, old, new in _unlike_items(before, after):
            yield from _changes(old, new, [*path, index])
    elif before is _ABSENT:
        yield {"path": path, "after": after}
    elif after is _ABSENT:
        yield {"path": path, "before": before}
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield {"path": path, "before": before, "after": after}


def _unlike_items(before: list[Any], after: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """An item that was added or removed does not make those after it count as changed."""
    old, new = ([json.dumps(item, sort_keys=True) for item in items] for items in (before, after))
    start, old_end, new_end = 0, len(old), len(new)
    while start < min(old_end, new_end) and old[start] == new[start]:
        start += 1
    while start < min(old_end, new_end) and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    stretches = [(0, old_end - start, 0, new_end - start)]
    if max(old_end, new_end) - start <= MOST_ALIGNED:
        matcher = difflib.SequenceMatcher(None, old[start:old_end], new[start:new_end], autojunk=False)
        stretches = [(a, b, c, d) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
    for old_from, old_to, new_from, new_to in stretches:
        for was, now in zip_longest(range(start + old_from, start + old_to), range(start + new_from, start + new_to)):
            if now is None:
                yield was, before[was], _ABSENT
            else:
                yield now, _ABSENT if was is None else before[was], after[now]
