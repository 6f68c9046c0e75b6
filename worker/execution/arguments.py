"""The values that an attempt's functions are called with, and the secrets among them."""

import contextlib
from typing import Any, NamedTuple

from ledgerflow.authoring.building.functions import Parameter
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.graphs.graph import ROOT, Ref
from ledgerflow.models.ledger.view import INPUT
from ledgerflow.models.values import notes, redaction
from ledgerflow.models.values.checking import Seen
from ledgerflow.orchestrator.engine.outcomes import Failed
from ledgerflow.orchestrator.engine.sources import Source
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import Ended
from ledgerflow.worker.execution.values import Stored


class Received(NamedTuple):
    parameter: Parameter
    ref: Ref
    rounds: list[Stored]  # One, unless it is a `History`.
    value: Any


def for_call(attempt: Attempt, role: str) -> dict[str, Any]:
    """A function that only passes its arguments on gets them as they are stored."""
    function, refs = attempt.code.functions[role], attempt.spec.reads[role]
    arguments: dict[str, Any] = {}
    for parameter in function.parameters:
        name = parameter.name
        if parameter.context:
            arguments[name] = attempt.context
        elif name not in refs:
            continue  # A resource, or a constant.
        elif (source := attempt.claim.sources[role][name]) is not None:
            try:
                rounds = _rounds(attempt, parameter, refs[name], source)
                if parameter.optional and refs[name].fields and not parameter.history and _is_none(rounds[0]):
                    continue
                what = f"Parameter {name!r} of {attempt.node.name!r}"
                value = (_passed if function.passes_on else _restored)(attempt, parameter, rounds, what)
            except InvalidInput as error:
                raise Ended(Failed(error.code, str(error), definite=True, before_call=not attempt.called)) from None
            arguments[name], attempt.received[name] = value, Received(parameter, refs[name], rounds, value)
        elif not parameter.optional:
            message = (
                f"{attempt.node.name!r} needs {refs[name].name!r}, which was skipped. "
                "Give the parameter a default, or skip this node or supply its output too."
            )
            raise Ended(Failed("missing_input", message, definite=True, before_call=not attempt.called))
    return arguments


def secrets_received(attempt: Attempt) -> list[str]:
    """Those in the arguments that its functions have been given."""
    marked = attempt.workflow.graph.has_secrets
    return [
        secret
        for one in attempt.received.values()
        for stored in one.rounds
        if marked or stored.has_secrets
        for secret in _secrets_of(one.parameter, one.ref, stored)
    ]


def secrets(attempt: Attempt) -> list[str]:
    """The secret values that this attempt may have seen: the run's input and its own arguments."""
    values, claim, graph = attempt.host.values, attempt.claim, attempt.workflow.graph
    if not graph.has_secrets:
        return secrets_received(attempt)
    found = redaction.secrets_in(notes.parse(values.texts(claim.node.run_id, [INPUT], claim.payloads)[0]), graph.input)
    for role, located in claim.sources.items():
        for parameter in attempt.code.functions[role].parameters if located else ():
            if (source := located.get(parameter.name)) is None:
                continue
            ref = attempt.spec.reads[role][parameter.name]
            with contextlib.suppress(InvalidInput):
                if ref.source == "input" and source.owner == ROOT:  # With its defaults, which may be secret too.
                    root = attempt.workflow.code[ROOT]
                    found += redaction.secrets_in(values.input(claim, root, source.seq).data, root.data.schema)
                for stored in _rounds(attempt, parameter, ref, source):
                    found += _secrets_of(parameter, ref, stored)
    return found


def _secrets_of(parameter: Parameter, ref: Ref, stored: Stored) -> list[str]:
    path = ref.fields[1:] if ref.source == "data" and ref.name else ref.fields
    return redaction.secrets_in(stored.data, redaction.narrow(parameter.source.schema, path))


def _rounds(attempt: Attempt, parameter: Parameter, ref: Ref, source: Source) -> list[Stored]:
    values, claim, code = attempt.host.values, attempt.claim, attempt.workflow.code
    if source.rounds is None:
        return [values.stored(claim, code, ref, source, parameter.source)]
    return values.rounds(claim, code, ref, source.rounds, parameter.source)


def _is_none(stored: Stored) -> bool:
    return notes.split(stored.data)[0] is None


def _restored(attempt: Attempt, parameter: Parameter, rounds: list[Stored], what: str) -> Any:
    codec = parameter.codec
    if not (parameter.converts or parameter.history) and rounds[0].shape is codec.shape and not rounds[0].has_notes:
        return codec.restore_bare(rounds[0].data, what)
    shapes = {one.shape for one in rounds}
    is_undeclared = any(shape.name == "any" for shape in shapes) and not codec.shape.has_any
    if not (parameter.converts or is_undeclared):
        is_bare = len(shapes) == 1 and not (rounds[0].shape.runs_users_code or any(one.has_notes for one in rounds))
        if parameter.history and is_bare:
            return codec.restore_all_bare([one.data for one in rounds], what, *shapes)
        values = [codec.restore(one.data, what, one.shape) for one in rounds]
        return values if parameter.history else values[0]
    # The reader asks for another type. Those of its validators that the producers have too are not run again.
    seen = Seen(attempt.workflow.producers_validators, in_records=not any(one.shape.has_any for one in rounds))
    parts = [(one.shape, one.data) for one in rounds]
    return codec.convert(parts, what, seen, as_list=parameter.history)


def _passed(attempt: Attempt, parameter: Parameter, rounds: list[Stored], what: str) -> Any:
    (stored,), codec = rounds, parameter.codec
    if stored.shape is codec.shape or stored.shape.is_json or parameter.converts:
        return stored.data
    return codec.store_passed(codec.restore(stored.data, what, stored.shape), what)
