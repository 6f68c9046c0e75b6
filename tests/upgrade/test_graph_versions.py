"""A field that a later release adds to the stored graph changes the version only of workflows that set it."""

import dataclasses

import pytest

from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.graphs.options import Options
from tests.upgrade import app


def with_new_field(old, value):
    later = dataclasses.make_dataclass(
        "Later", [("added", int, 0)], bases=(type(old),), frozen=old.__dataclass_params__.frozen
    )
    return later(**{field.name: getattr(old, field.name) for field in dataclasses.fields(old)}, added=value)


def in_spec(spec, value):
    return with_new_field(spec, value)


def in_reads(spec, value):
    refs = {name: with_new_field(ref, value) for name, ref in spec.reads["run"].items()}
    return dataclasses.replace(spec, reads={**spec.reads, "run": refs})


def in_options(spec, value):
    class Later(Options):
        added: int = 0

    options = Later.load(spec.options.dump())
    options.added = value
    return dataclasses.replace(spec, options=options)


@pytest.mark.parametrize("add_field", [in_spec, in_reads, in_options])
def test_a_new_field_counts_only_once_it_is_set(add_field):
    graph = app.sale.graph
    charge = next(spec for spec in graph.specs.values() if spec.name == "charge")

    def version(value):
        return Graph(graph.workflow, graph.input, {**graph.specs, charge.id: add_field(charge, value)}).version

    assert version(0) == graph.version
    assert version(1) != graph.version
