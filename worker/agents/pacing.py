"""Holds a request back for its model's limits, or after a 429. Waiting parks the node, and uses no attempt."""

import random
import time
from typing import Any

from ledgerflow.authoring.endpoints import Model
from ledgerflow.common.service import patiently
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine.outcomes import Parked
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import Ended
from ledgerflow.worker.gateway import ModelError

BYTES_PER_TOKEN, USUAL_OUTPUT_TOKENS = 4, 256
MAX_THROTTLES = 20  # 429s in a row for one request.
MAX_RETRY_AFTER = 3600.0


class Pace:
    """One request's dealings with its model's limits."""

    def __init__(self, attempt: Attempt, model: Model, input_bytes: int, max_tokens: int | None) -> None:
        self._attempt, self._model, self._models = attempt, model, attempt.host.models
        self._seconds = self._share(input_bytes // BYTES_PER_TOKEN + (max_tokens or USUAL_OUTPUT_TOKENS))
        self._start = 0.0

    def admit(self) -> None:
        """Ends the attempt unless the request may go now, or nearly."""
        pacer, key, now = self._models.pacer, self._model.key, self._attempt.host.ledger.db.now
        if not self._seconds:
            if pause := patiently(lambda: pacer.paused_for(key)):
                raise Ended(parked(pause * random.uniform(1, 1.2)))
            return
        booked = "booked" in self._attempt.node.state
        turn = patiently(lambda: pacer.take(key, self._seconds, booked=booked, patience=self._models.patience))
        if not turn.admitted:
            raise Ended(parked(turn.at - now() - self._models.patience / 2, booked=True))
        self._start = turn.at

    def await_start(self) -> None:
        if self._start:
            time.sleep(max(0, self._start - self._attempt.host.ledger.db.now()))

    def used(self, tokens: int) -> None:
        if self._model.tokens_per_minute and (more := self._share(tokens) - self._seconds):
            patiently(lambda: self._models.pacer.correct(self._model.key, more))

    def throttled(self, error: ModelError) -> Parked | None:
        """Slow every worker down. None if this request has waited enough."""
        count = self._attempt.node.state.get("throttled", 0) + 1
        backoff = min(2.0**count / 4, 60)
        pause = backoff if error.retry_after is None else error.retry_after
        if pause > MAX_RETRY_AFTER:
            return None
        patiently(lambda: self._models.pacer.pause(self._model.key, pause))
        # Spread out, more each time, so that those who were refused together do not come back together.
        return parked(pause + random.uniform(0, backoff / 2), throttled=count) if count < MAX_THROTTLES else None

    def _share(self, tokens: int) -> float:
        """The seconds of the model's quota that a request takes up."""
        requests, most = self._model.requests_per_minute, self._model.tokens_per_minute
        return max(60 / requests if requests else 0, 60 * tokens / most if most else 0)


def parked(seconds: float, **state: Any) -> Parked:
    def record(view: RunView, node: Node) -> None:
        node.state.pop("booked", None)
        node.state.update(state)

    return Parked(max(0, seconds), record=record)
