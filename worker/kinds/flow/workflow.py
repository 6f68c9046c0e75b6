"""A workflow: check its input, whether that comes from a caller or from the workflow around it."""

from typing import Any

from ledgerflow.authoring.building.codec import Codec
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.values import edits, notes, payloads
from ledgerflow.models.values.shapes.records import Record
from ledgerflow.orchestrator.engine.outcomes import Outcome, Prepared
from ledgerflow.worker.execution import admission, calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import refusal
from ledgerflow.worker.execution.executors import Executor


class WorkflowExecutor(Executor):
    def admit(self, attempt: Attempt) -> Outcome:
        """The claim itself has taken a place under the workflow's limit."""
        return Prepared()

    def verify(self, attempt: Attempt) -> Outcome:
        return admission.check_offer(attempt, "The input", attempt.code.data, schema=attempt.workflow.graph.input)

    def prepare(self, attempt: Attempt) -> Outcome:
        """Build a sub-workflow's input. A field that has already been through its validators skips them."""
        codec, what = attempt.code.data, f"The input of {attempt.node.name!r}"
        fields = calls.call(attempt, "prepare")
        try:
            data = _callers_input(attempt, codec)
            if data is None:
                data = codec.store(codec.admit_edit(fields | _checked_fields(attempt, codec), what), what)
            return Prepared(payload=outputs.text(attempt, codec, data, payloads.MAX_JOINED_BYTES))
        except InvalidInput as error:
            raise refusal(error) from None


def _callers_input(attempt: Attempt, codec: Codec) -> Any:
    """The enclosing workflow's input, if it is of the same class and is passed on whole. Otherwise None."""
    located, refs = attempt.claim.sources["prepare"], attempt.spec.reads["prepare"]
    same = {name for name, ref in refs.items() if (ref.source, ref.name, ref.fields) == ("input", name, ())}
    if not same or same != codec.type.model_fields.keys() or (source := located[min(same)]) is None:
        return None
    caller = attempt.workflow.code[source.owner or ROOT]
    return attempt.host.values.input(attempt.claim, caller, source.seq).data if caller.data.type is codec.type else None


def _checked_fields(attempt: Attempt, codec: Codec) -> dict[str, Any]:
    assert isinstance(codec.shape, Record)
    checked = {}
    for name, one in attempt.received.items():
        own, theirs = codec.shape.fields[name].shape, one.rounds[0].shape
        if own.validators and _functions(own.validators) <= _functions(theirs.validators):
            checked[name] = edits.unchanged(notes.noted(own.write(one.value), {"as": ""}))
    return checked


def _functions(validators: frozenset[Any]) -> set[Any]:
    """A subclass has its base's validators, though bound to itself."""
    return {getattr(one, "__func__", one) for one in validators}
