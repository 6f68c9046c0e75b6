"""OpenTelemetry spans, made only once the app has set a tracer provider. They hold no payloads."""

import contextlib
import hashlib
import logging
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from ledgerflow.common import traces

log = logging.getLogger(__name__)
Attributes = dict[str, Any]
_TRACE_ID = re.compile(r"(?!0{32})[0-9a-fA-F]{32}")


def enabled() -> bool:
    api = sys.modules.get("opentelemetry.trace")  # Nobody can have set a provider without importing it.
    return api is not None and not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)


def wanted() -> bool:
    return enabled() or log.isEnabledFor(logging.DEBUG)


@contextlib.contextmanager
def span(
    name: str, attributes: Attributes | None = None, *, trace_id: str | None = None, client: bool = False
) -> Iterator[Attributes]:
    """A span inside the current node's, and a DEBUG line. Add to the dict that it yields; "error.type" marks a failure.

    With `trace_id`, it starts afresh in that trace. `client` marks a request to another service.
    """
    attributes = dict(attributes or {})
    if not wanted():
        yield attributes
        return
    from opentelemetry import trace

    started, parent = time.monotonic(), None if trace_id is None else _caller(trace_id)
    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    given = {key: value for key, value in attributes.items() if value is not None}  # Samplers see only these.
    # An exception's text may hold a secret, so only its type is recorded.
    with trace.get_tracer("ledgerflow").start_as_current_span(
        name, parent, kind, given, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield attributes
        except BaseException as error:
            attributes.setdefault("error.type", type(error).__name__)
            raise
        finally:
            known = {key: value for key, value in attributes.items() if value is not None}
            current.set_attributes(known)
            if "error.type" in known:
                current.set_status(trace.StatusCode.ERROR, known["error.type"])
            fields = {key: value for key, value in known.items() if not key.startswith("ledgerflow.")}
            seconds = round(time.monotonic() - started, 6)
            log.debug("%s ended", name, extra={"ledgerflow_fields": fields | {"seconds": seconds}})


def flush() -> None:
    """For a process that is about to leave without running its exit handlers."""
    if enabled() and (force := getattr(sys.modules["opentelemetry.trace"].get_tracer_provider(), "force_flush", None)):
        force(5000)


def _caller(trace_id: str) -> Any:
    """A run's trace id is a `traceparent`, a W3C trace id, or any other text, which is hashed into one."""
    from opentelemetry import trace

    if (caller := traces.parse(trace_id)) is None:
        digest = hashlib.sha256(trace_id.encode()).hexdigest()
        caller = traces.Traceparent(trace_id if _TRACE_ID.fullmatch(trace_id) else digest[:32], digest[32:48], "01")
    ours, parent, flags = (int(part, 16) for part in caller)
    context = trace.SpanContext(ours, parent, True, trace.TraceFlags(flags))
    return trace.set_span_in_context(trace.NonRecordingSpan(context))
