"""A worker's share in taking starts from the broker: it takes them only while its ledger owns the database."""

import logging
import threading
import time

import redis

from ledgerflow.common.service import BROKER_ERRORS
from ledgerflow.orchestrator.broker import connections, health, names
from ledgerflow.orchestrator.broker.consumer import Consumer
from ledgerflow.orchestrator.broker.default_queue import DefaultQueue
from ledgerflow.orchestrator.broker.ownership import Identity, Ownership

log = logging.getLogger(__name__)
RENEW_SECONDS = 0.5


class Intake:
    def __init__(self, broker_url: str, identity: Identity) -> None:
        self._client = connections.client(broker_url)
        self.ownership = Ownership(self._client, identity)

    def open(self) -> list[str]:
        """Wait for Redis, and raise if it is too old or another ledger's. Returns the queues to consume from now."""
        while True:
            try:
                health.check_version(self._client)
                return [names.START_QUEUE] if self.ownership.acquire().status == "ours" else []
            except BROKER_ERRORS as error:
                connections.outage.report(error)
                time.sleep(connections.RETRY_SECONDS)

    def start(self, consumer: Consumer, stop: threading.Event) -> None:
        threading.Thread(target=self._renew, args=(consumer, stop), name="ledgerflow-owner", daemon=True).start()
        threading.Thread(target=self._collect, args=(stop,), name="ledgerflow-default-queue", daemon=True).start()

    def _renew(self, consumer: Consumer, stop: threading.Event) -> None:
        refusal = None
        while not stop.wait(RENEW_SECONDS):
            try:
                result = self.ownership.claim()
            except BROKER_ERRORS as error:
                connections.outage.report(error)
                continue
            consumer.take_starts(result.status == "ours")
            if result.refusal and result.refusal != refusal:
                log.error("This worker takes no starts from the broker. %s", result.refusal)
            refusal = result.refusal

    def _collect(self, stop: threading.Event) -> None:
        default_queue = DefaultQueue(self._client)
        while not stop.is_set():
            try:
                default_queue.collect(1)
            except redis.exceptions.NoPermissionError:
                log.info("Redis keeps this user out of Celery's default queue, so starts must name their queue")
                return
            except BROKER_ERRORS as error:
                connections.outage.report(error)
                stop.wait(connections.RETRY_SECONDS)
