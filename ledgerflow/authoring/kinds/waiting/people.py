"""What the nodes that wait for a person have in common: what is shown, and to whom."""

from collections.abc import Iterable, Sequence
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building.builder import Builder
from ledgerflow.authoring.building.functions import Codec
from ledgerflow.authoring.options import Duration
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec

Approvers = str | Sequence[str] | None


def verify_later(spec: Spec, type_: Any) -> None:
    """Callers check a value against its schema alone. If the type asks for more, a worker has to look too."""
    if Codec(type_, f"The value of {spec.name!r}").needs_worker:
        spec.options.has_validators = True


def set_subject(builder: Builder, spec: Spec, type_: Any) -> None:
    codec = builder.code[spec.id].data = Codec(type_, f"The subject of {spec.name!r}")
    spec.options.subject_schema = codec.schema


def set_audience(
    spec: Spec,
    approvers: Approvers = None,
    timeout: Duration | None = None,
    remind_every: Duration | None = None,
    required: int = 1,
    description: str = "",
) -> None:
    spec.doc = description
    spec.options.approvers = approver_names(spec, approvers)
    spec.options.required = options.count(required, f"required= of {spec.name!r}")
    spec.options.timeout = options.optional_seconds(timeout, f"The timeout of {spec.name!r}")
    spec.options.remind_every = options.optional_seconds(remind_every, f"remind_every of {spec.name!r}")


def approver_names(spec: Spec, approvers: Approvers) -> list[str] | None:
    if approvers is None:
        return None
    people = [approvers] if isinstance(approvers, str) else sorted(approvers) if isinstance(approvers, Iterable) else []
    if not people or not all(isinstance(person, str) and person for person in people):
        raise BuildError(f"approvers= of {spec.name!r} takes names of people or groups. Leave it out to allow anyone.")
    return people
