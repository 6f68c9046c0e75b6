"""Runs the validators of what enters a workflow from outside. What they make of it is what is stored."""

from typing import Any

from ledgerflow.authoring.building.codec import Codec
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.values import edits, notes, payloads, redaction
from ledgerflow.models.values.records import Record
from ledgerflow.orchestrator.engine.outcomes import Checked, Outcome, Prepared
from ledgerflow.worker.execution import failures, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import refusal

_WHAT = {"workflow": "The input", "approval": "The edited value", "ask": "The answer", "wait_for": "The payload"}


def check_offer(attempt: Attempt) -> Outcome:
    """An input, an edit, an answer, a signal's payload, or an output that a person gave."""
    node, code, values = attempt.node, attempt.code, attempt.host.values
    is_edit = node.kind == "approval"
    offered, subject = values.texts(node.run_id, [node.state["offer"]["seq"], node.data if is_edit else None])
    codec = code.data if is_edit or node.base == ROOT else code.output
    what = f"{_WHAT.get(node.kind, 'The output')} for {attempt.spec.name!r}"
    data = notes.parse(offered)
    noted_secrets = redaction.secrets_in([data, notes.parse(subject)], {})
    try:
        if is_edit and "offered" not in notes.split(data)[1]:
            value = codec.admit_edit(edits.compared(notes.parse(subject), notes.plain(data)), what)
        else:
            value = codec.admit(data, what)
        return Checked(codec.text(redaction.noting_copies(codec.store(value, what), noted_secrets), what))
    except Exception as error:
        problem = str(error) if isinstance(error, InvalidInput) else f"{what} made a validator raise {error!r}"
        schema = attempt.workflow.graph.input if node.base == ROOT else codec.schema
        secrets = [*noted_secrets, *redaction.secrets_in(data, schema), *attempt.secrets()]
        return Checked(None, redaction.scrub(problem, secrets)[: failures.MAX_MESSAGE])


def enter_sub_workflow(attempt: Attempt) -> Outcome:
    """Its input's validators run, but not on a field that has come through the same ones."""
    codec, what = attempt.code.data, f"The input of {attempt.node.name!r}"
    fields = attempt.call("prepare")
    try:
        data = _callers_input(attempt, codec)
        if data is None:
            data = codec.store(codec.admit_edit(fields | _checked_fields(attempt, codec), what), what)
        return Prepared(payload=outputs.text(attempt, codec, data, payloads.MAX_JOINED_BYTES))
    except InvalidInput as error:
        raise refusal(error) from None


def _callers_input(attempt: Attempt, codec: Codec) -> Any:
    """If that is of the same class, and is passed on whole."""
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
