"""Puts Celery task messages on our queues."""

import base64
import os
import uuid
from functools import cached_property
from typing import Any

import orjson
import redis

from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.names import FOLLOWED_HEADER, LEDGER_HEADER


class Sender:
    """Writes kombu's envelope itself: a producer costs three times as much, and every run waits for it."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._backend: Any = app.backend

    @cached_property
    def _pusher(self) -> redis.Redis:
        """It keeps one connection, since taking one from the pool costs more than the push."""
        return redis.Redis(connection_pool=self._backend.client.connection_pool, single_connection_client=True)

    def length(self, queue: str) -> int:
        return int(self._backend.client.llen(queue))

    def oldest_deadline(self, queue: str) -> float:
        """Queues keep their order, so a row with an earlier deadline than this has no message in the queue."""
        oldest = self._backend.client.lindex(queue, -1)
        return float("inf") if oldest is None else float(orjson.loads(oldest)["headers"].get(LEDGER_HEADER, 0))

    def open_chord(self, queue: str, size: int, callback: str, args: tuple[object, ...]) -> dict[str, Any]:
        """The options for its members' messages."""
        # Not through `celery.chord`, which subscribes to every member's result and never lets go.
        group_id = str(uuid.uuid4())
        self._backend.set_chord_size(group_id, size)
        signature: Any = self._app.signature(callback, args, immutable=True)
        return {"group_id": group_id, "chord": dict(signature.set(queue=queue, ignore_result=True))}

    def message(
        self,
        queue: str,
        task: str,
        id: str,
        args: tuple[object, ...],
        deadline: float,
        followed: bool = False,
        **more: Any,
    ) -> bytes:
        """One that is sent again if it is lost. `more` holds Celery's options, such as `shadow`."""
        options = {"argsrepr": "()", "kwargsrepr": "{}", "ignore_result": True, "origin": "ledgerflow", **more}
        headers, properties, body, _ = self._app.amqp.as_task_v2(id, task, args, **options)
        delivery = {
            "delivery_info": {"exchange": "", "routing_key": queue},
            "delivery_mode": 2,
            "delivery_tag": os.urandom(16).hex(),
            "priority": 0,
            "body_encoding": "base64",
        }
        envelope = {
            "body": base64.b64encode(orjson.dumps(body)).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": headers | {LEDGER_HEADER: deadline, FOLLOWED_HEADER: followed},
            "properties": properties | delivery,
        }
        return orjson.dumps(envelope)

    def send(self, queue: str, messages: list[bytes]) -> None:
        """In order, in one round trip. An error may come after they have arrived."""
        self._pusher.lpush(queue, *messages)
