"""The standard headers that a calling service may send."""

from typing import Annotated

from fastapi import Header

from ledgerflow.common import traces
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import payloads

IdempotencyKey = Annotated[str | None, Header(description="With the same key, a repeated request does nothing more.")]
Traceparent = Annotated[str | None, Header(description="The run joins this W3C trace.")]


def key(header: str | None, in_body: str | None = None) -> str | None:
    if header is None:
        return in_body
    text = header.encode("latin-1").decode("utf-8", "backslashreplace")  # Headers arrive as Latin-1.
    if in_body not in (None, text):
        raise InvalidInput("The body's key differs from the Idempotency-Key header. Send only one of them.")
    return payloads.label(text, "The Idempotency-Key header")


def trace_id(traceparent: str | None) -> str | None:
    found = traces.parse(traceparent or "")
    return str(found) if found else None
