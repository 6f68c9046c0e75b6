"""The values that an attempt's functions are called with."""

import contextlib
from typing import TYPE_CHECKING, Any

from ledgerflow.models import payloads, redaction
from ledgerflow.models.errors import InvalidInput
from ledgerflow.models.graph import ROOT
from ledgerflow.models.view import INPUT
from ledgerflow.orchestrator.outcomes import Failed
from ledgerflow.worker.ending import Ended, refusal

if TYPE_CHECKING:
    from ledgerflow.worker.attempt import Attempt


def for_call(attempt: "Attempt", role: str) -> dict[str, Any]:
    refs, located = attempt.spec.reads[role], attempt.claim.sources[role]
    arguments: dict[str, Any] = {}
    for parameter in attempt.code.functions[role].parameters:
        name = parameter.name
        if parameter.context:
            arguments[name] = attempt.context
        elif parameter.resource:
            continue
        elif (source := located[name]) is not None:
            try:
                data = attempt.host.values.load(attempt.claim, attempt.workflow.code, refs[name], source)
                if data is not None or not (parameter.optional and refs[name].fields):
                    arguments[name] = parameter.codec.load(data, f"Parameter {name!r} of {attempt.node.name!r}")
            except InvalidInput as error:
                raise refusal(error) from None
        elif not parameter.optional:
            message = (
                f"{attempt.node.name!r} needs {refs[name].name!r}, which was skipped. "
                "Give the parameter a default, or skip this node or supply its output too."
            )
            raise Ended(Failed("missing_input", message, definite=True))
    return arguments


def secrets(attempt: "Attempt") -> list[str]:
    """The secret values that this attempt may have seen: the run's input and its own arguments."""
    marked = attempt.workflow.graph.has_secrets
    values, code = attempt.host.values, attempt.workflow.code
    sent = payloads.loads(values.texts(attempt.node.run_id, [INPUT], attempt.claim.payloads)[0]) if marked else {}
    found = redaction.secrets_in(sent, attempt.workflow.graph.input)
    for role, located in attempt.claim.sources.items() if marked else ():
        for name, source in located.items():
            ref = attempt.spec.reads[role][name]
            if source is None:
                continue
            if ref.source == "input" and source.owner == ROOT:
                with contextlib.suppress(InvalidInput):  # With its defaults, which may be secret too.
                    whole = values.input(attempt.claim, code[ROOT], source.seq)
                    found += redaction.secrets_in(whole, code[ROOT].data.schema)
                continue
            schemas = [code[source.owner].data.schema] if source.owner else []
            schemas += [spec.output for spec in attempt.workflow.graph.specs.values() if spec.name == ref.name]
            for text in values.texts(attempt.node.run_id, list(source.rounds or [source.seq]), attempt.claim.payloads):
                found += [secret for one in schemas for secret in redaction.secrets_in(payloads.loads(text), one)]
    return found
