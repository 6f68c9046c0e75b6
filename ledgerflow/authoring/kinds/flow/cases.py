"""The labelled lists of `route` and `first`, of which exactly one runs."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from ledgerflow.authoring.building.builder import Builder, Steps
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec

DEFAULT_CASE = "*"


def case_label(value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    return str(value).lower() if isinstance(value, bool) else str(value)


def by_label(spec: Spec, cases: Mapping[Any, Steps]) -> dict[str, Steps]:
    if not isinstance(cases, Mapping):
        raise BuildError(f'cases= of {spec.name!r} is a dict of lists of steps, as in cases={{"paid": [...]}}.')
    return {case_label(value): steps for value, steps in cases.items()}


def build_exclusive(builder: Builder, spec: Spec, lists: Mapping[str, Steps], **how: Any) -> Any:
    before = builder.scope.visible
    return builder.rejoin(before, [builder.branch(before, spec, label, steps, **how) for label, steps in lists.items()])
