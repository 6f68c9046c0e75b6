"""The field of a workflow's input that names a tenant, or the account of a shared budget."""

import json
from typing import Any, NamedTuple

from ledgerflow.models.graphs.graph import ROOT, Graph, Spec
from ledgerflow.models.values import defaults, notes, payloads
from ledgerflow.models.values.redaction import redact


class InputKey(NamedTuple):
    value: Any
    text: str  # As a person would type it.
    shown: str  # The same, or a hash if it is secret or not a name.


def read(graph: Graph, workflow: Spec, input: str, path: str) -> InputKey:
    """A field that was left out counts as its default."""
    schemas = [workflow.options.input_schema, *[graph.input] * (workflow.id == ROOT)]
    value = defaults.value_at(payloads.loads(input, reveal=True), schemas[-1], path)
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    is_name = type(value) in (str, int) and 0 < len(text) <= payloads.MAX_LABEL and text.isprintable()
    if is_name and (graph.has_secrets or notes.OPENING in input):
        masked = defaults.filled(payloads.loads(input), schemas[-1])
        for schema in schemas:
            masked = redact(masked, schema)
        is_name = payloads.value_at(masked, path) == value
    return InputKey(value, text, text if is_name or value is None else payloads.short_digest(value))


def typed(graph: Graph, workflow: Spec, text: str, path: str) -> InputKey:
    """For a value that a person has typed, before any run has it."""
    input: Any = text
    for name in reversed(path.split(".")):
        input = {name: input}
    return read(graph, workflow, json.dumps(input), path)
