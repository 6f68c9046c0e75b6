"""An HTTP connection that gives up on a request which stops arriving. uvicorn by itself would wait for ever."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from ledgerflow.web import replies

# In each period, the headers must end; and then the body must end, or grow by this much.
PERIOD_SECONDS = 15.0
MIN_BODY_BYTES = 16 * 1024


class Connection(H11Protocol):
    """Only receiving is timed, so a long poll or an event stream lasts as long as it needs."""

    _timer: asyncio.TimerHandle | None = None
    _stage: object = None
    _received = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_stage()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def handle_events(self) -> None:
        super().handle_events()
        self._time_stage()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _time_stage(self) -> None:
        stage = (self.cycle, self.conn.their_state)
        if stage != self._stage:
            self._stage = stage
            self._stop_timer()
            if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
                self._start_timer()

    def _start_timer(self) -> None:
        self._received = 0
        self._timer = self.loop.call_later(PERIOD_SECONDS, self._check)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        wants_body = self.conn.our_state is h11.SEND_RESPONSE
        held_up_by_us = wants_body and (self.flow.read_paused or self.cycle.waiting_for_100_continue)
        if held_up_by_us or (wants_body and self._received >= MIN_BODY_BYTES):
            self._start_timer()
            return
        if wants_body or (self.conn.our_state is h11.IDLE and self.conn.trailing_data[0]):
            self.transport.write(_timeout_reply())
        self.transport.abort()  # `close` would wait for a peer that does not read.


def _timeout_reply() -> bytes:
    message = f"The request stopped arriving for {PERIOD_SECONDS:g} s, and nothing was done. Send it again."
    reply = replies.problem(408, "request_timeout", message, {"Connection": "close"})
    headers = b"".join(b"%s: %s\r\n" % header for header in reply.raw_headers)
    return b"HTTP/1.1 408 Request Timeout\r\n%s\r\n%s" % (headers, reply.body)
