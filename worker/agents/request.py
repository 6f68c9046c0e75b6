"""One model request.

Before it is sent, it is rate-limited, debited from the budgets and recorded. Its reply and its real usage are recorded
with the attempt's outcome.
"""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ledgerflow.authoring.kinds.ai.llm import ModelCode
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.ledger.errors import Error, Reason
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Amounts
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries import model_calls
from ledgerflow.models.queries.model_calls import Message
from ledgerflow.models.values import payloads, redaction
from ledgerflow.orchestrator.engine import budgets
from ledgerflow.orchestrator.engine.budgets import Granted
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome, OverBudget, Parked
from ledgerflow.worker.agents.pacing import Pace, parked
from ledgerflow.worker.agents.shared import Models
from ledgerflow.worker.agents.shared_budgets import SharedDebit, Verdict
from ledgerflow.worker.execution import arguments
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import Ended, refusal
from ledgerflow.worker.gateway import ModelError, ModelRequest, Reply, TagReader, Usage, estimate_usage
from ledgerflow.worker.gateway.request import encode
from ledgerflow.worker.telemetry import model_spans

MAX_RECORD_BYTES = 64 * 2**20
MAX_BUDGET_WAIT = 2.0


@dataclass(frozen=True, kw_only=True)
class _Result:
    """What came of a request: a reply, or an error."""

    payload: str
    seconds: float
    usage: Usage | None
    cost: float | None
    used: Amounts | None  # What to take from the budgets. None if that is not known.
    finish_reason: str | None = None
    error: Error | None = None


class Request:
    """Sends `earlier`, the history that ends at the event `after`, followed by `new`."""

    def __init__(
        self,
        attempt: Attempt,
        code: ModelCode,
        after: int | None,
        earlier: list[Message],
        new: list[Message],
        tools: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self._attempt, self._models, self._after = attempt, attempt.host.service(Models), after
        settings, self._seconds = code.element.settings, code.seconds
        self._model = self._models.gateway.resolve(settings["model"])
        self._output = copy.copy(self._models.output(code))
        self._output.instructions = ""  # They are in the history already.
        self._request = ModelRequest(
            model_calls.extended(earlier, new),
            self._model,
            output=self._output,
            tools=tools,
            temperature=settings["temperature"],
            max_tokens=settings["max_tokens"],
            label=code.element.name,
        )
        self._new = record_of(attempt, messages=new)
        self._most = estimate_usage(self._request)
        self._pace = Pace(attempt, self._model, self._most.input_tokens, settings["max_tokens"])
        self._shared = SharedDebit(attempt)
        self._granted = Granted()
        self._seq: int | None = None
        self._result: _Result | None = None

    @property
    def sent(self) -> bool:
        return self._seq is not None

    def send(self) -> Reply:
        """Whether this returns or raises, the caller must write `record` with the attempt's outcome."""
        while True:
            self._pace.admit()
            try:
                reply = self._debit_and_complete()
            except ModelError as error:
                if not error.adapted:
                    raise Ended(self._outcome_of(error)) from None
                self._attempt.transact(self.record)
                self._after, self._new, self._result = self._seq, record_of(self._attempt, messages=[]), None
            else:
                self._pace.used(reply.usage.total_tokens)
                return reply

    def note_reply(self, reply: Reply, message: Message, **more: Any) -> None:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        payload = record_of(self._attempt, messages=[message], text=reply.text, tool_calls=calls, raw=reply.raw, **more)
        self._result = _Result(
            payload=payload,
            seconds=reply.seconds,
            usage=reply.usage,
            cost=reply.cost,
            used=_used(reply.usage, reply.cost),
            finish_reason=reply.finish_reason[:64],
        )

    def record(self, view: RunView, node: Node) -> None:
        """Settle the budgets, and log what came of the request."""
        if node.state.reservation is None or not self.sent:
            return
        if (result := self._result) is None:
            _give_up(view, node)
            return
        budgets.settle(view, node, result.used)
        error, usage = result.error, result.usage
        seq = view.log(
            "model.replied" if error is None else "model.failed",
            node,
            result.payload,
            model=self._model.name,
            after=self._seq if error is None else None,
            finish_reason=result.finish_reason,
            error=error,
            seconds=round(result.seconds, 4),
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            tokens=usage.total_tokens if usage else None,
            cost=result.cost if usage else None,
            estimated=True if usage and usage.estimated else None,
        )
        if error is None:
            node.state.head, node.state.shortest_reply = seq, 0
        if error is None or error.code != "model_rate_limited":
            node.state.throttled = 0

    def _debit_and_complete(self) -> Reply:
        """The shared budgets are debited first, and settled however this ends."""
        price = self._model.price
        wanted = budgets.Wanted(self._most.input_tokens, self._most.output_tokens, price.cost if price else None)
        shared = self._granted_or_end(self._shared.reserve(wanted))
        used: Amounts | None = {}
        try:
            own = self._debit(replace(wanted, output_tokens=shared.max_tokens or wanted.output_tokens))
            self._granted, used = Granted(own.max_tokens or shared.max_tokens, own.short), None
            self._pace.await_start()
            reply = self._complete()
            used = {"requests": 1, **_used(reply.usage, reply.cost)}
            return reply
        except ModelError as error:
            if (failed := self._note_failure(error)) is not None:
                used = {**failed, "requests": 1 + failed.get("requests", 0)}
            raise
        finally:
            self._shared.settle(used)

    def _debit(self, wanted: budgets.Wanted) -> Granted:
        """From the run's own budgets, in the write that records the request."""
        mark = [self._attempt.node.ticket, self._seq]
        verdict: Granted | budgets.Refused | budgets.Busy = Granted()

        def debit(view: RunView, node: Node) -> int | None:
            nonlocal verdict
            state = node.state
            if state.debit == mark:  # The commit landed, but its reply was lost.
                return state.head
            if state.reservation is not None:  # An earlier attempt died with its request in flight.
                _give_up(view, node)
            verdict = budgets.debit(view, node, wanted)
            if not isinstance(verdict, Granted):
                return None
            state.booked, state.budget_waits = False, 0
            seq = view.log("model.requested", node, self._new, model=self._model.name, after=self._after)
            state.debit, state.head = mark, seq
            return seq

        seq = self._attempt.transact(debit)
        granted = self._granted_or_end(verdict)
        self._seq = seq
        return granted

    def _granted_or_end(self, verdict: Verdict) -> Granted:
        if isinstance(verdict, OverBudget):
            raise Ended(verdict)
        if isinstance(verdict, budgets.Refused):
            raise Ended(Failed(verdict.code, verdict.message, True, {"budget": verdict.budget}))
        if isinstance(verdict, budgets.Busy):
            count = self._attempt.node.state.budget_waits + 1
            wait = min(0.05 * 1.5 ** min(count, 20), MAX_BUDGET_WAIT) * random.uniform(0.5, 1)
            raise Ended(parked(wait, budget_waits=count))
        return verdict

    def _complete(self) -> Reply:
        attempt, request = self._attempt, self._request
        left = (attempt.node.due_at or 0) - attempt.host.ledger.db.now() - 1
        max_tokens = self._granted.max_tokens or request.max_tokens
        request = replace(request, max_tokens=max_tokens, timeout=max(0.001, min(self._seconds, left)))
        # A secret that is split over two pieces could not be scrubbed.
        watched = not attempt.workflow.graph.has_secrets and self._models.live.watched()
        on_delta = self._publisher() if watched else None
        complete = self._models.gateway.complete
        return model_spans.chat(self._model, request, lambda: attempt.run_request(lambda: complete(request, on_delta)))

    def _publisher(self) -> Callable[[str], None]:
        node, live = self._attempt.node, self._models.live
        reader = TagReader(self._output.tags) if self._output.tags else None

        def publish(text: str) -> None:
            live.publish(node.run_id, node.path, text)
            for section in reader.feed(text) if reader else ():
                live.publish(node.run_id, node.path, section.text, section.name)

        return publish

    def _note_failure(self, error: ModelError) -> Amounts | None:
        """Returns what it used, if that is known."""
        used: Amounts | None = None
        if error.code == "model_not_configured":
            used = {"requests": -1}  # It was never sent.
        elif error.usage:
            used = _used(error.usage, error.cost)
            self._pace.used(error.usage.total_tokens)
        elif error.status and error.status >= 400 and error.code != "model_timeout":
            used = {}
        self._result = _Result(
            payload=record_of(self._attempt, text=error.text or None, raw=error.raw),
            seconds=error.seconds,
            usage=error.usage,
            cost=error.cost,
            used=used,
            error=Error(code=error.code, message=redaction.scrub(error.message, arguments.secrets(self._attempt))),
        )
        return used

    def _outcome_of(self, error: ModelError) -> Outcome:
        details = {"raw": error.text} if error.text else {}
        if error.code == "model_truncated" and self._granted.short is not None:
            message = (
                f"The reply was cut off at {self._granted.max_tokens} tokens, all that the budget had left. "
                "Retry the run with add_budget= to go on."
            )
            return Failed(Reason.MODEL_BUDGET_EXHAUSTED, message, True, {**details, "budget": self._granted.short})
        if error.code == "model_truncated" and 0 < (cut_at := self._granted.max_tokens or 0) < self._most.output_tokens:
            return _ask_for_longer_reply(cut_at)
        if error.code == "model_rate_limited":
            return self._pace.throttled(error) or Failed(error.code, error.message, True)
        if not details and error.raw is not None:
            details["raw"] = error.raw if isinstance(error.raw, str) else encode(error.raw).decode()
        again = error.retryable or error.code == "model_bad_tool_call"
        return Failed(error.code, error.message, not again, details, min(error.retry_after or 0, 3600))


def record_of(attempt: Attempt, **fields: Any) -> str:
    try:
        return payloads.dumps(fields, f"A message of {attempt.node.name!r}", MAX_RECORD_BYTES)
    except InvalidInput as error:
        raise refusal(error) from None


def _ask_for_longer_reply(cut_at: int) -> Parked:
    """A shared budget cut the reply short. Asking again is worth it only once there is room for much more."""

    def record(view: RunView, node: Node) -> None:
        node.state.shortest_reply = 2 * cut_at

    return Parked(record=record)


def _give_up(view: RunView, node: Node) -> None:
    """The provider may have done the work, so all that was reserved for the request is spent."""
    error = Error(code="interrupted", message="The attempt ended before a reply was recorded.")
    spent = budgets.settle(view, node, None)
    view.log("model.failed", node, "{}", error=error, tokens=spent.get("tokens"), cost=spent.get("cost"))


def _used(usage: Usage, cost: float | None) -> Amounts:
    return {"tokens": usage.total_tokens, "cost": cost or 0}
