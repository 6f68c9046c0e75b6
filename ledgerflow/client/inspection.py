"""All that the ledger knows about a node."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from ledgerflow.client import describe
from ledgerflow.client.session import Session
from ledgerflow.common.errors import NotFound
from ledgerflow.models import documents
from ledgerflow.models.graphs import provenance
from ledgerflow.models.graphs.graph import Ref
from ledgerflow.models.ledger.ledger import Transition
from ledgerflow.models.ledger.rows import Node, idempotency_key
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries import listings, model_calls, reads
from ledgerflow.models.values import payloads
from ledgerflow.models.values.redaction import redact
from ledgerflow.orchestrator.engine import sources
from ledgerflow.orchestrator.engine.controls import available


def node_document(session: Session, run_id: str, path: str) -> documents.NodeDetail:
    def read(view: RunView) -> tuple[Node, documents.NodeDetail]:
        node = view.node(path)
        return node, _detail(view, node)

    node, document = session.ledger.transact(run_id, read)
    document["events"] = [describe.event(row) for row in reads.events(session.ledger.db, run_id, 0, None, path)]
    document["model_calls"] = _model_calls(session, node)
    return document


def every_node(session: Session, run_id: str) -> list[documents.NodeRecord]:
    """Each with its output and model calls."""
    db = session.ledger.db
    run, rows = reads.run(db, run_id), reads.nodes(db, run_id, 0, None)
    specs, outputs = (
        session.ledger.registry.graph(run.version).specs,
        reads.payloads(db, run_id, [n.output for n in rows]),
    )

    def output(node: Node) -> Any:
        spec = specs.get(node.spec)
        if spec is None or node.traits.undoes:
            return None
        return redact(payloads.loads(outputs.get(node.output or 0)), spec.output)

    return [
        {
            **describe.node(node, run.status),
            "output": output(node),
            "model_calls": _model_calls(session, node),
        }
        for node in rows
    ]


def controls(session: Session, run_id: str, paths: Sequence[str]) -> dict[str, list[documents.Control]]:
    return session.ledger.transact(run_id, lambda view: {path: _controls_at(path, view) for path in paths})


def unknown_outcomes(session: Session, limit: int) -> list[documents.UnknownOutcome]:
    rows = listings.unknown_outcomes(session.ledger.db, limit, session.scope)
    batch = [Transition(node.run_id, partial(_controls_at, node.path), node.path) for node, _ in rows]
    session.ledger.apply(batch)
    found: list[documents.UnknownOutcome] = []
    for (node, workflow), read in zip(rows, batch, strict=True):
        with contextlib.suppress(NotFound):  # Its run has ended and been erased meanwhile.
            # A batch gives up on a locked run at once, where a read of that one run waits for it.
            offered = session.ledger.transact(node.run_id, read.change) if read.error else read.result
            found.append({"run_id": node.run_id, "workflow": workflow, **describe.node(node), "controls": offered})
    return found


def _controls_at(path: str, view: RunView) -> list[documents.Control]:
    return available.controls(view, view.node(path))


def _model_calls(session: Session, node: Node) -> list[documents.ModelCall]:
    return model_calls.of_node(session.ledger.db, node.run_id, node.path) if node.traits.calls_model else []


def _detail(view: RunView, node: Node) -> documents.NodeDetail:
    """Without its events and model calls, which the view does not hold."""
    spec = view.graph.specs.get(node.spec)  # A later version of the workflow may have dropped it.
    offered = available.controls(view, node)
    repairs = [name for name in offered if name != "resolve" or node.status == "failed"]
    document: documents.NodeDetail = {
        **describe.node(node, view.run.status),  # type: ignore[typeddict-item]  # mypy wants the optional keys.
        "description": "",
        "inputs": {},
        "output": None,
        "output_schema": {},
        "repairs": [name for name in get_args(documents.Repair) if name in repairs],
        "controls": offered,
        "events": [],
        "model_calls": [],
    }
    if spec is None or node.traits.undoes:
        return document
    refs = spec.reads.get("run") or spec.reads.get("prepare") or spec.reads.get("poll") or {}
    ran = node.status != "skipped" and node.state.reused is None
    document["description"], document["output_schema"] = spec.doc, spec.output
    document["inputs"] = {name: _input(view, node, ref) for name, ref in refs.items() if ran}
    document["output"] = redact(payloads.loads(view.payload(node.output)), spec.output)
    if node.traits.needs_person:
        document["subject"] = redact(payloads.loads(view.payload(node.data)), spec.options.subject_schema)
    if node.traits.has_effects:
        document["idempotency_key"] = idempotency_key(node.run_id, node.state.key_of or node.path)
    return document


def _input(view: RunView, node: Node, ref: Ref) -> Any:
    if (source := sources.locate(view, node, ref, as_of=node.ordinal)) is None:
        return None
    # Every schema that the stored value may have, since any of them may mark a secret.
    schemas = [origin.whole(view.graph) for origin in provenance.origins(view.graph, view.spec(node), ref)]
    if ref.source == "data":
        schemas.append(view.spec(node).options.arguments_schema)

    def value(seq: int | None) -> Any:
        data = payloads.loads(view.payload(seq))
        if source.item is not None:
            data = [data[source.item]]
        for schema in schemas:
            data = redact(data, schema)
        return sources.part(data, None if source.item is None else 0, ref)

    return value(source.seq) if source.rounds is None else [value(seq) for seq in source.rounds]
