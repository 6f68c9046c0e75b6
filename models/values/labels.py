"""A run's labels: short texts by name, by which people find it."""

import re
from collections.abc import Mapping
from typing import Any

from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import defaults, payloads
from ledgerflow.models.values.redaction import redact
from ledgerflow.models.values.schemas import Schema

MAX_LABELS = 32
_NAME = re.compile(r"\w[\w./:-]{0,63}")


def checked(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidInput(f'labels= takes a dict of at most {MAX_LABELS} labels, as in {{"region": "eu"}}.')
    for name in labels:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidInput(f"A label's name is 1 to 64 letters, digits and _ . / : -, not {repr(name)[:80]}.")
    return {name: payloads.label(_text(value), f"The label {name!r}") for name, value in labels.items()}


def of_input(text: str, schema: Schema, paths: Mapping[str, str]) -> dict[str, str]:
    """The labels at these dotted paths. An input is never refused for them: an empty value gives no label."""
    shown, labels = redact(payloads.loads(text), schema), {}
    for name, path in paths.items():
        if isinstance(value := _text(defaults.value_at(shown, schema, path)), str) and value:
            labels[name] = payloads.storable(value[: payloads.MAX_LABEL])[: payloads.MAX_LABEL]
    return labels


def given(stored: Mapping[str, str], text: str, schema: Schema, paths: Mapping[str, str]) -> dict[str, str]:
    """Those that did not come from the input."""
    from_input = of_input(text, schema, paths) if paths else {}
    return {name: value for name, value in stored.items() if from_input.get(name) != value}


def _text(value: Any) -> Any:
    """Numbers and booleans are written as in JSON."""
    return str(value).lower() if isinstance(value, int | float) else value
