"""Turns rows into Celery messages: a task for each, and a chord for those of one fan-out."""

import uuid
from typing import Any

import orjson

from ledgerflow.models.ledger.backlog import Dispatch
from ledgerflow.models.ledger.registry import Registry
from ledgerflow.orchestrator.broker import names
from ledgerflow.orchestrator.broker.app import App, publish
from ledgerflow.orchestrator.broker.connections import BROKER_ERRORS as BROKER_ERRORS
from ledgerflow.orchestrator.broker.names import LEDGER_HEADER


class Publisher:
    """For one thread. Every error may come after the message has arrived, which is harmless."""

    def __init__(self, broker_url: str, registry: Registry) -> None:
        self._app = App(broker_url)
        self._backend: Any = self._app.backend
        self._registry = registry
        self._producer: Any = None

    def length(self, queue: str) -> int:
        return int(self._backend.client.llen(queue))

    def oldest_deadline(self, queue: str) -> float:
        """Queues keep their order, so a row with an earlier deadline than this has no message in the queue."""
        oldest = self._backend.client.lindex(queue, -1)
        return float("inf") if oldest is None else float(orjson.loads(oldest)["headers"].get(LEDGER_HEADER, 0))

    def publish(self, queue: str, rows: list[Dispatch], deadline: float) -> None:
        fans: dict[tuple[str, str | None], list[Dispatch]] = {}
        for row in sorted(rows, key=lambda row: (row.rank, row.run_id, row.born)):
            fans.setdefault((row.run_id, row.fan), []).append(row)
        try:
            if self._producer is None:
                connection = self._app.connection_for_write().ensure_connection(max_retries=0)
                self._producer = self._app.amqp.Producer(connection, auto_declare=False)
            with self._producer.batch():
                for (run_id, fan), members in fans.items():
                    chord = {} if fan is None else self._open_chord(queue, run_id, fan, len(members))
                    for index, row in enumerate(members):
                        self._send(queue, row, deadline, group_index=index if chord else None, **chord)
        except BROKER_ERRORS:
            self._producer = None
            raise

    def _open_chord(self, queue: str, run_id: str, fan: str, size: int) -> dict[str, Any]:
        # Not through `celery.chord`, which subscribes to every member's result and never lets go.
        group_id = str(uuid.uuid4())
        self._backend.set_chord_size(group_id, size)
        callback: Any = self._app.signature(names.JOIN_TASK, (run_id, fan), immutable=True)
        return {"group_id": group_id, "chord": callback.set(queue=queue, ignore_result=True)}

    def _send(self, queue: str, row: Dispatch, deadline: float, **chord: Any) -> None:
        graph = self._registry.graph(row.route.partition(":")[0])
        message = self._app.amqp.as_task_v2(
            names.task_id(row.run_id, row.born, row.ticket),
            names.NODE_TASK,
            (row.run_id, row.path, row.ticket),
            root_id=row.run_id,
            shadow=f"{graph.workflow}.{graph.specs[row.spec].name}",
            argsrepr=f"({row.run_id!r}, {row.path!r})",
            kwargsrepr="{}",
            ignore_result=True,
            origin="orchestrator",
            **chord,
        )
        message.headers[LEDGER_HEADER] = deadline
        publish(self._producer, queue, message)
