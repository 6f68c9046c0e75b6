"""Finds the class that a note names. It looks only among those that are loaded: a note never causes an import."""

import sys
from collections.abc import Iterable, Iterator
from functools import reduce


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def find(name: str, declared: Iterable[type]) -> type | None:
    """`declared` classes and their subclasses come first, since classes made in functions can share a name."""
    module, _, path = name.partition(":")
    declared = list(declared)
    for cls in (*declared, *descendants(declared)):
        # A script that starts runs is `__main__` to itself, and has its own name in a worker.
        if cls.__qualname__ == path and module in (cls.__module__, "__main__"):
            return cls
    found = reduce(
        lambda holder, part: getattr(holder, "__dict__", {}).get(part), path.split("."), sys.modules.get(module)
    )
    if isinstance(found, type) and name_of(found) == name:
        return found
    return next((cls for cls in descendants([object]) if cls.__qualname__ == path and name_of(cls) == name), None)


def descendants(classes: list[type]) -> Iterator[type]:
    """The newest first."""
    waiting, seen = list(classes), set[int]()
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        for cls in reversed(subclasses):
            if id(cls) not in seen:
                seen.add(id(cls))
                waiting.append(cls)
                yield cls
