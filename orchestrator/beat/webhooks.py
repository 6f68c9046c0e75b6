"""Sends deliveries, signed as Standard Webhooks. Each address has threads of its own, so a slow one delays no other."""

import json
import logging
import random
import threading
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from standardwebhooks import Webhook

from ledgerflow.common import traces
from ledgerflow.common.errors import LedgerUnavailable
from ledgerflow.models.documents.base import time as document_time
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.stores import webhooks
from ledgerflow.models.stores.webhooks import Delivery
from ledgerflow.orchestrator.beat import messages

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)
THREADS = 4  # For each address.
TIMEOUT_SECONDS = 15
PAUSES = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600)


class WebhookSender:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._threads: list[threading.Thread] = []

    def sweep(self) -> None:
        """Returns at once."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for name, is_channel in webhooks.with_due_deliveries(self._db):
            work = partial(self._notify, name) if is_channel else partial(self._drain, name, self._http)
            for _ in range((1 if is_channel else THREADS) - sum(thread.name == name for thread in self._threads)):
                self._threads.append(threading.Thread(target=work, name=name, daemon=True))
                self._threads[-1].start()

    def _notify(self, name: str) -> None:
        from ledgerflow.orchestrator.beat import notifications  # It loads Apprise.

        try:
            notifications.notify(self._db, name, PAUSES)
        except LedgerUnavailable as error:
            log.warning("Channel %s will be tried again: %s", name, error)

    @cached_property
    def _http(self) -> "httpx2.Client":
        import httpx2

        limits = httpx2.Limits(max_connections=None)
        return httpx2.Client(timeout=TIMEOUT_SECONDS, follow_redirects=False, limits=limits)

    def _drain(self, name: str, http: "httpx2.Client") -> None:
        try:
            while delivery := webhooks.claim(self._db, name):
                if (error := _send(http, delivery, self._db.now())) is None:
                    webhooks.delivered(self._db, delivery)
                    continue
                log.warning("Webhook %s was not told of run %s: %s", name, delivery.run_id, error)
                pauses = PAUSES[delivery.attempts - 1 :]
                webhooks.put_off(self._db, delivery, error, pauses[0] * random.uniform(1, 1.2) if pauses else None)
        except LedgerUnavailable as error:
            log.warning("Webhook %s will be tried again: %s", name, error)


def _send(http: "httpx2.Client", delivery: Delivery, sent_at: float) -> str | None:
    """What went wrong, if anything, in words that do not quote the address."""
    data = {name: getattr(delivery, name) for name in ("run_id", "workflow", "trace_id", "event", "path", "reason")}
    data["trace_id"] = traces.trace_id(delivery.trace_id)  # A run may store a whole traceparent.
    data["link"] = messages.link(delivery.run_id, delivery.subject)
    body = json.dumps({"type": delivery.topic, "timestamp": document_time(delivery.at), "data": data})
    id, now = f"msg_{delivery.run_id}_{delivery.seq}", datetime.fromtimestamp(sent_at, UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(delivery.secret).sign(id, now, body),
    }
    try:
        # As a stream, so that the reply's body is never read.
        with http.stream("POST", delivery.url, content=body, headers=headers) as reply:
            return None if reply.is_success else f"HTTP {reply.status_code}"
    except Exception as error:
        return type(error).__name__
