"""Turns rows into Celery messages: a task for each, and a chord for those of one fan-out."""

from typing import Any

from ledgerflow.models.ledger.backlog import Dispatch
from ledgerflow.models.ledger.registry import Registry
from ledgerflow.orchestrator.broker import names
from ledgerflow.orchestrator.broker.app import App
from ledgerflow.orchestrator.broker.sender import Sender


class Publisher(Sender):
    def __init__(self, broker_url: str, registry: Registry) -> None:
        super().__init__(App(broker_url))
        self._registry = registry

    def publish(self, queue: str, rows: list[Dispatch], deadline: float) -> None:
        fan_outs: dict[tuple[str, str | None], list[Dispatch]] = {}
        for row in sorted(rows, key=lambda row: (row.rank, row.run_id, row.ordinal)):
            fan_outs.setdefault((row.run_id, row.fan_out), []).append(row)
        messages = []
        for (run_id, path), members in fan_outs.items():
            chord = {} if path is None else self.open_chord(queue, len(members), names.JOIN_TASK, (run_id, path))
            for index, row in enumerate(members):
                options = {"group_index": index, **chord} if chord else {"followed": len(rows) > 1}
                messages.append(self._node(queue, row, deadline, **options))
        self.send(queue, messages)

    def _node(self, queue: str, row: Dispatch, deadline: float, **options: Any) -> bytes:
        graph = self._registry.graph(row.route.partition(":")[0])
        return self.message(
            queue,
            names.NODE_TASK,
            names.task_id(row.run_id, row.ordinal, row.ticket),
            (row.run_id, row.path, row.ticket),
            deadline,
            root_id=row.run_id,
            shadow=f"{graph.workflow}.{graph.specs[row.spec].name}",
            argsrepr=f"({row.run_id!r}, {row.path!r})",
            **options,
        )
