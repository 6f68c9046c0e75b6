"""Stored objects keep their JSON, whatever we call their fields and whichever fields we add."""

from dataclasses import dataclass, field

import orjson
import pytest

from ledgerflow.models.graphs.graph import Graph, Ref, Spec
from ledgerflow.models.graphs.kinds import TRAITS, Kind
from ledgerflow.models.ledger.errors import Error
from ledgerflow.models.ledger.state import NodeState, Result
from ledgerflow.orchestrator.engine.kinds import kind_of
from tests.support.helpers import flow, node


def test_keys_that_a_class_does_not_know_survive():
    stored = {"doubt": {"worker": "w", "over": True, "checks": 2, "later": 1}, "journal": [1, {"a": None}]}
    state = NodeState.load(orjson.loads(orjson.dumps(stored)))
    assert state.investigation.attempt_over
    assert state.dump() == state.clone().dump() == stored


def test_a_field_is_stored_under_its_key_and_only_if_it_differs_from_its_default():
    state = NodeState(repaired_by="ana", stopping=False, failures=1)
    assert state.dump() == {"by": "ana", "failures": 1}
    state.repaired_by, state.failures = None, 0
    assert state.dump() == {}


def test_a_default_that_the_released_version_reads_is_stored():
    assert NodeState(approvers=None, open=0).dump() == {"approvers": None, "open": 0}


def test_a_result_is_stored_as_an_array():
    result = Result("failed", None, Error(code="no", message="No."), "a")
    stored = NodeState(result=result).dump()
    assert stored == {"result": ["failed", None, {"code": "no", "message": "No."}, "a"]}
    assert NodeState.load(stored).result == result


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="stoping"):
        NodeState().stoping = True


def test_a_clone_shares_nothing():
    state = NodeState(votes=["ana"])
    state.clone().votes.append("ben")
    assert state.votes == ["ana"]


def test_a_new_field_changes_a_graphs_version_only_where_it_is_used():
    @dataclass(frozen=True)
    class LaterRef(Ref):
        lazy: bool = False

    @dataclass
    class LaterSpec(Spec):
        labels: list[str] = field(default_factory=list)

    graph = flow(node("a"), node("b", lambda a: a)).graph
    specs = {id: LaterSpec(**vars(spec)) for id, spec in graph.specs.items()}
    specs["b"].reads = {"run": {"a": LaterRef(**vars(specs["b"].reads["run"]["a"]))}}
    assert Graph(graph.workflow, graph.input, specs).to_json() == graph.to_json()
    specs["a"].labels = ["new"]
    assert Graph(graph.workflow, graph.input, specs).version != graph.version


def test_every_kind_has_traits_and_a_module_of_its_own():
    assert set(TRAITS) == set(Kind.__args__)
    for kind in TRAITS:
        assert type(kind_of(Spec("", "", kind))).__module__.endswith(f".{kind}")
