"""A run stores the trace that it was started in: a W3C `traceparent`, a trace id, or any other text."""

import re
from typing import NamedTuple

# Later versions may add fields, and version ff is invalid.
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")


class Traceparent(NamedTuple):
    trace_id: str
    parent_id: str
    flags: str

    def __str__(self) -> str:
        return "-".join(("00", *self))


def parse(text: str) -> Traceparent | None:
    found = _TRACEPARENT.fullmatch(text.lower()) if "-" in text else None
    return Traceparent(*found.groups()) if found else None


def trace_id(stored: str) -> str:
    """What logs and documents show, so that a search for the trace's id finds them."""
    return parent.trace_id if (parent := parse(stored)) else stored
