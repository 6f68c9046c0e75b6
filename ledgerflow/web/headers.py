"""The standard headers that a calling service may send."""

import re
from typing import Annotated

from fastapi import Header

from ledgerflow.models import payloads
from ledgerflow.models.errors import InvalidInput

IdempotencyKey = Annotated[str | None, Header(description="With the same key, a repeated request does nothing more.")]
Traceparent = Annotated[str | None, Header(description="The run joins this W3C trace.")]
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def key(header: str | None, in_body: str | None = None) -> str | None:
    if header is None:
        return in_body
    text = header.encode("latin-1").decode("utf-8", "backslashreplace")  # Headers arrive as Latin-1.
    if in_body not in (None, text):
        raise InvalidInput("The body's key differs from the Idempotency-Key header. Send only one of them.")
    return payloads.label(text, "The Idempotency-Key header")


def trace_id(traceparent: str | None) -> str | None:
    found = _TRACEPARENT.match(traceparent or "")
    return found[1] if found else None
