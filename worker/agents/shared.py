"""What the model calls of one process share."""

from typing import Any

from ledgerflow.authoring.kinds.ai.llm import ModelCode
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.postgres.live import Publisher
from ledgerflow.models.stores.model_limits import Pacer
from ledgerflow.worker.gateway import Gateway, Output, output_for

MAX_CONNECTIONS = 10_000  # They open on demand, so a worker's threads are the real bound.


class Models:
    def __init__(self, db: Database) -> None:
        self.gateway = Gateway(max_connections=MAX_CONNECTIONS)
        self.pacer, self.live = Pacer(db), Publisher(db)
        self.patience = 0.25  # A shorter wait for a limit is not worth a trip through the broker.
        self._outputs: dict[int, tuple[ModelCode, Output[Any]]] = {}

    def output(self, code: ModelCode) -> Output[Any]:
        if id(code) not in self._outputs:
            self._outputs[id(code)] = code, output_for(code.element.settings["output"])
        return self._outputs[id(code)][1]
