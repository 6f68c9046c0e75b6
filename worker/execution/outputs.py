"""From what a node's code gives to the text that is stored."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ledgerflow.authoring.building.codec import Codec
from ledgerflow.common.errors import InvalidInput, PayloadTooLarge
from ledgerflow.models.values import payloads, redaction
from ledgerflow.models.values.checking import NOTHING_SEEN, Seen
from ledgerflow.orchestrator.engine.outcomes import Failed
from ledgerflow.worker.execution import arguments
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import Ended, refusal


def returned(attempt: Attempt, value: Any, codec: Codec | None = None, limit: int = payloads.MAX_BYTES) -> str:
    """What is not yet of its declared type is validated. A bad value fails the node for good."""
    codec, what = codec or attempt.code.output, _what(attempt)
    try:
        if codec.shape.name != "any":
            value = codec.check(value, what, _seen(attempt, codec) if codec.shape.validators else NOTHING_SEEN)
        return text(attempt, codec, codec.store(value, what), limit)
    except InvalidInput as error:
        raise _refused(attempt, error) from None


def replied(attempt: Attempt, value: Any) -> str:
    """A model's answer, which was validated when it was read. It may quote any secret of an earlier turn's prompt."""
    codec, what = attempt.code.output, _what(attempt)
    with _refusing(attempt):
        return codec.text(redaction.noting_copies(codec.store(value, what), arguments.secrets(attempt)), what)


def of_call(attempt: Attempt, role: str, result: Any, codec: Codec | None = None) -> str:
    """What an approval's `of=` or `show=`, an `each`'s `over=` or a `finish`'s `output=` gave."""
    codec = codec or attempt.code.data
    if not attempt.code.functions[role].passes_on:
        return returned(attempt, result, codec, payloads.MAX_JOINED_BYTES)
    with _refusing(attempt):
        return text(attempt, codec, result, payloads.MAX_JOINED_BYTES)


def text(attempt: Attempt, codec: Codec, data: Any, limit: int) -> str:
    """A secret that the node was given stays one, wherever it has put it."""
    if secrets := attempt.received and arguments.secrets_received(attempt):
        data = redaction.noting_copies(data, secrets)
    return codec.text(data, _what(attempt), limit)


def _seen(attempt: Attempt, codec: Codec) -> Seen:
    """A node that was given a validator's results returns such results too, so they must not be changed again."""
    received = attempt.received.values()
    shapes = [shape for one in received for shape in (one.parameter.codec.shape, *(part.shape for part in one.rounds))]
    if not (shared := {function for shape in shapes for function in shape.validators & codec.shape.validators}):
        return NOTHING_SEEN
    return Seen(shared, attempt.code.element.returns_checked_values, objects=_ids([one.value for one in received]))


def _ids(values: list[Any]) -> set[int]:
    """Of these objects and all that they hold."""
    found: set[int] = set()
    while values:
        if id(value := values.pop()) not in found:
            found.add(id(value))
            if isinstance(value, dict):
                values += [*value, *value.values()]
            elif isinstance(value, list | tuple | set | frozenset):
                values += value
            elif not isinstance(value, type):
                values += getattr(value, "__dict__", {}).values()
    return found


def _what(attempt: Attempt) -> str:
    return f"The output of {attempt.node.name!r}"


@contextlib.contextmanager
def _refusing(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise _refused(attempt, error) from None


def _refused(attempt: Attempt, error: InvalidInput) -> Ended:
    code = "output_too_large" if isinstance(error, PayloadTooLarge) else "invalid_output"
    if attempt.spec.unrepeatable:  # It did act, so a plain retry must not be on offer.
        return Ended(Failed(code, f"The action returned, but what it returned was refused. {error}"))
    return refusal(error, code)
