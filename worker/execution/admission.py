"""Runs the validators of a value that enters a workflow from outside. Their result is what is stored."""

from ledgerflow.authoring.building.codec import Codec
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import edits, notes, redaction
from ledgerflow.models.values.schemas import Schema
from ledgerflow.orchestrator.engine.outcomes import Checked
from ledgerflow.worker.execution import arguments, failures
from ledgerflow.worker.execution.attempt import Attempt


def check_offer(
    attempt: Attempt, noun: str, codec: Codec, *, edit_of: int | None = None, schema: Schema | None = None
) -> Checked:
    """Check the value that was offered to the node. `noun` is what an error calls it.

    `edit_of` is the event that holds the original, if the value is an edit. `schema` says which of its fields are
    secret, if the codec's own does not.
    """
    node = attempt.node
    assert node.state.offer is not None
    offered, subject = attempt.host.values.texts(node.run_id, [node.state.offer.seq, edit_of])
    what = f"{noun} for {attempt.spec.name!r}"
    data = notes.parse(offered)
    noted_secrets = redaction.secrets_in([data, notes.parse(subject)], {})
    try:
        if edit_of is not None and "offered" not in notes.split(data)[1]:
            value = codec.admit_edit(edits.compared(notes.parse(subject), notes.plain(data)), what)
        else:
            value = codec.admit(data, what)
        return Checked(codec.text(redaction.noting_copies(codec.store(value, what), noted_secrets), what))
    except Exception as error:
        problem = str(error) if isinstance(error, InvalidInput) else f"{what} made a validator raise {error!r}"
        secrets = [*noted_secrets, *redaction.secrets_in(data, schema or codec.schema), *arguments.secrets(attempt)]
        detail = error.detail if isinstance(error, InvalidInput) else None
        problem, detail = (redaction.scrub(text, secrets)[: failures.MAX_MESSAGE] for text in (problem, detail or ""))
        return Checked(None, problem, detail or None)
