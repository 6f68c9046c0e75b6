"""What really came of a run, where its status or a count alone would mislead. Every interface says it from here."""

from collections.abc import Sequence
from functools import partial
from typing import cast, get_args

from ledgerflow.client.session import Session
from ledgerflow.models import documents
from ledgerflow.models.documents import CaveatCode
from ledgerflow.models.graphs.graph import Graph
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.errors import Error
from ledgerflow.models.ledger.rows import Run
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import caveats as caveat_rows, items
from ledgerflow.orchestrator.engine.controls import available

MAX_PATHS, MAX_NAMED, MAX_GROUPS = 20, 3, 100
_MESSAGES: dict[CaveatCode, str] = {
    "outcome_unknown": "Nobody knows yet whether {} took effect.",
    "job_unconfirmed": "The other system never confirmed the end of {}, which may still be running there.",
    "late_effect": "An attempt at {} took effect after it had been given up. Check the other system for a duplicate.",
    "not_undone": "The rollback did not undo {}: the compensation was skipped, failed or never ran.",
    "no_compensation": "The rollback did not undo {}: there is no compensation.",
    "skipped": "An operator skipped {}.",
}


def caveats(db: Database, run: Run, graph: Graph) -> list[documents.Caveat]:
    found = _paths(db, run, graph, get_args(CaveatCode))
    return [_caveat(code, found[code]) for code in get_args(CaveatCode) if code in found]


def _paths(db: Database, run: Run, graph: Graph, codes: Sequence[CaveatCode]) -> dict[CaveatCode, list[str]]:
    """A run in which nothing has gone wrong or been repaired needs no query, unless a race may have left a job."""
    specs, state = graph.specs.values(), run.state
    eventful = bool(state.revision or state.fork or state.cancelled_by is not None)
    has_actions = eventful and any(spec.traits.has_effects for spec in specs)
    possible = {
        "job_unconfirmed": any(spec.traits.polls for spec in specs),
        "no_compensation": has_actions and state.rollback == "done",
        "skipped": eventful,
    }
    compensations = {spec.attached.get("compensate") for spec in specs}
    lasting = [
        spec.id
        for spec in specs
        if spec.traits.has_effects
        and not (spec.options.harmless or "compensate" in spec.attached or spec.id in compensations)
    ]
    wanted = [code for code in codes if possible.get(code, has_actions)]
    return caveat_rows.paths(db, run.id, wanted, lasting, rollback_failed=state.rollback == "failed")


def _caveat(code: CaveatCode, paths: list[str]) -> documents.Caveat:
    named = ", ".join(map(repr, paths[:MAX_NAMED]))
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    message = _MESSAGES[code].format(named + more)
    return {"code": code, "message": message, "count": len(paths), "paths": paths[:MAX_PATHS]}


def count_items(db: Database, run: Run, graph: Graph, nodes: Sequence[documents.Node]) -> None:
    """Say how the items of each `each` ended. Its row counts only failures, so after a stop or a skip, count again."""
    blocks = {node["path"]: node for node in nodes if "count" in node["details"]}
    if not blocks:
        return
    skipped = _paths(db, run, graph, ["skipped"]).get("skipped", [])
    around_skips = {path[:at] for path in skipped for at, character in enumerate(path) if character == "["}
    unusual = [
        path
        for path, node in blocks.items()
        if path in around_skips or node["status"] == "cancelled" or node["details"].get("stopping")
    ]
    counts = items.counts(db, run.id, graph, unusual) if unusual else {}
    for path, node in blocks.items():
        details = node["details"]
        details["skipped"], details["cancelled"] = counts.get((path, "skipped"), 0), counts.get((path, "cancelled"), 0)
        others = details["failed"] + details["skipped"] + details["cancelled"]
        details["succeeded"] = max(0, details["done"] - others)  # More may have ended between the two reads.


def failures(session: Session, run_id: str) -> list[documents.FailureGroup]:
    groups = items.failures(session.ledger.db, run_id, MAX_GROUPS)
    return session.ledger.transact(run_id, partial(_described, groups))


def _described(groups: list[tuple[str, int, Error]], view: RunView) -> list[documents.FailureGroup]:
    return [
        {
            "path": each,
            "cause": error.cause,
            "count": count,
            "example": cast("documents.NodeError", error.dump()),
            "retryable": "retry" in available.controls(view, view.node(error.path or each)),
            "shown": shown.of_node(view.node(each)),
        }
        for each, count, error in groups
    ]
