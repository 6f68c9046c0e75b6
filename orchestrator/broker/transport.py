"""kombu's Redis transport, with keys of our own and fewer round trips. The messages are unchanged."""

import logging
import time
from typing import Any

import orjson
from kombu.transport import redis as kombu_redis, virtual

from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.orchestrator.broker import connections
from ledgerflow.orchestrator.broker.names import FOLLOWED_HEADER, LEDGER_HEADER, PREFIX, START_QUEUE

log = logging.getLogger(__name__)
FLUSH_SECONDS = 0.1
BURST = 16
RESTORE_SECONDS = 30  # For a message that the ledger knows nothing of, after which its worker is taken for dead.
BACKLOG_SECONDS = 0.005  # A message that comes this soon after the last suggests that more are waiting.

_redis: Any = kombu_redis
_virtual: Any = virtual


class QoS(_redis.QoS):  # type: ignore[misc]
    """Writes the list of unacknowledged messages in batches, so that a short task costs it nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._unwritten: dict[str, Any] = {}
        self._seen_unwritten: set[str] = set()  # Those that the last flush passed over.
        self._acknowledged: list[str] = []
        self._timer: Any = None

    def append(self, message: Any, delivery_tag: str) -> None:
        is_only_copy = LEDGER_HEADER not in message.headers
        _virtual.QoS.append(self, message, delivery_tag)
        if not is_only_copy:
            self._unwritten[delivery_tag] = message
            self._flush_soon()
            return
        try:
            with self.pipe_or_acquire() as pipe:
                # Backdated: a start takes milliseconds, and must not wait out the hour that a node is allowed.
                self._record(pipe, {delivery_tag: message}, time.time() - self.visibility_timeout + RESTORE_SECONDS)
                pipe.execute()
        except BROKER_ERRORS as error:  # A full Redis still gives messages out, so go on with this one.
            connections.outage.report(error)

    def ack(self, delivery_tag: str) -> None:
        _virtual.QoS.ack(self, delivery_tag)
        if self._unwritten.pop(delivery_tag, None) is None:
            self._acknowledged.append(delivery_tag)
            self._flush_soon()

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self.write()
        super().reject(delivery_tag, requeue)

    def restore_unacked(self, client: Any = None) -> None:
        self.write()
        super().restore_unacked(client)

    def write(self, *, only_old: bool = False) -> None:
        """With `only_old`, a message that came since the last flush waits for the next, by when most have ended."""
        tags = self._unwritten.keys() & self._seen_unwritten if only_old else list(self._unwritten)
        unwritten, acknowledged = {tag: self._unwritten.pop(tag) for tag in tags}, self._acknowledged
        self._seen_unwritten, self._acknowledged, self._timer = set(self._unwritten), [], None
        if self._unwritten:
            self._flush_soon()
        if not (unwritten or acknowledged):
            return
        with self.pipe_or_acquire() as pipe:
            if unwritten:
                self._record(pipe, unwritten, time.time())
            if acknowledged:
                pipe.zrem(self.unacked_index_key, *acknowledged).hdel(self.unacked_key, *acknowledged)
            pipe.execute()

    def _record(self, pipe: Any, messages: dict[str, Any], taken_at: float) -> None:
        pipe.zadd(self.unacked_index_key, dict.fromkeys(messages, taken_at))
        pipe.hset(self.unacked_key, mapping={tag: _entry(message) for tag, message in messages.items()})

    def _flush_soon(self) -> None:
        if self._timer is None:
            self._timer = self.channel.connection.hub.call_later(FLUSH_SECONDS, self._write_if_open)

    def _write_if_open(self) -> None:
        if not self.channel.closed:
            self.write(only_old=True)


def _entry(message: Any) -> Any:
    return _redis.dumps([message._raw, message.delivery_info["exchange"], message.delivery_info["routing_key"]])


class Channel(_redis.Channel):  # type: ignore[misc]
    QoS = QoS
    connection_class, connection_class_ssl = connections.Connection, connections.SSLConnection
    # Not through `global_keyprefix`, which users who send starts would have to set too.
    keyprefix_queue = f"{PREFIX}binding.%s"
    keyprefix_binding_deadlines = f"{PREFIX}binding_deadlines"
    keyprefix_binding_permanent = f"{PREFIX}binding_permanent.%s"
    unacked_key = f"{PREFIX}unacked"
    unacked_index_key = f"{PREFIX}unacked_index"
    unacked_mutex_key = f"{PREFIX}unacked_mutex"
    _shared_client: Any = None
    _last_message = 0.0

    def _create_client(self, asynchronous: bool = False) -> Any:
        """kombu builds a new client for every command, which costs more than the command."""
        if asynchronous:
            return super()._create_client(asynchronous)
        if self._shared_client is None or self._shared_client.connection_pool is not self.pool:
            self._shared_client = super()._create_client()
        return self._shared_client

    def _brpop_read(self, **options: Any) -> Any:
        try:
            return super()._brpop_read(**options)
        except (ValueError, TypeError, KeyError) as error:  # Otherwise it would end the worker, or its connection.
            log.warning("Something that is no Celery message was dropped from a queue (%s)", type(error).__name__)
            return False

    def take_more(self, headers: dict[str, Any], queue: str) -> list[bytes]:
        """Those that are likely to wait behind a message, so that they are all claimed in one write."""
        since_last, self._last_message = time.monotonic() - self._last_message, time.monotonic()
        if LEDGER_HEADER not in headers or headers.get("group"):
            return []  # A chord's members are taken one by one, so that they spread evenly over the workers.
        if not (headers.get(FOLLOWED_HEADER) or since_last < BACKLOG_SECONDS):
            return []
        room = min((self.qos.can_consume_max_estimate() or 0) - 1, BURST)
        try:
            return (room > 0 and self._create_client().rpop(queue, room)) or []
        except BROKER_ERRORS as error:
            connections.outage.report(error)
            return []

    def _do_restore_message(self, payload: Any, exchange: str, routing_key: str, *args: Any, **kwargs: Any) -> None:
        """A start goes back to our queue, wherever it was sent: another app's worker would discard it."""
        queue = routing_key if routing_key.startswith(PREFIX) else START_QUEUE
        super()._do_restore_message(payload, "", queue, *args, **kwargs)


class Transport(_redis.Transport):  # type: ignore[misc]
    Channel = Channel
    hub: Any = None

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        self.hub = loop
        super().register_with_event_loop(connection, loop)

    def _deliver(self, message: Any, queue: str) -> None:
        channel = next((channel for channel in self.channels if queue in channel.active_queues), None)
        more = channel.take_more(message["headers"], queue) if channel and queue.startswith(PREFIX) else []
        super()._deliver(message, queue)
        for item in more:
            super()._deliver(orjson.loads(item), queue)

    def _collect(self, connection: Any) -> None:
        """Drop a broken connection without using it. kombu would fail halfway through, and take the worker down."""
        for channel in (*self.channels, *self._avail_channels):
            channel.closed, channel._in_poll, channel.do_restore = True, False, False
            self.cycle.discard(channel)
            channel._disconnect_pools()
            channel._close_clients()
