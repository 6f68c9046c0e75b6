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


def of_run(run_id: str) -> str:
    """The trace of a run that was given none. It is made of the run's id, so finding the run takes no index.

    The id's one fixed digit there is moved to the end, since samplers expect the second half to be random.
    """
    digits = run_id.replace("-", "")
    return digits[:16] + digits[17:] + digits[16]


def run_of(trace: str) -> str:
    """The reverse of `of_run`. Of other text it makes no id, or that of no run."""
    return f"{trace[:8]}-{trace[8:12]}-{trace[12:16]}-{trace[31:]}{trace[16:19]}-{trace[19:31]}"


def trace_id(stored: str) -> str:
    """What logs and documents show, so that a search for the trace's id finds them."""
    return parent.trace_id if (parent := parse(stored)) else stored
