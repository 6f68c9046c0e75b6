"""Ids for what a person is shown of a run or a node, so that a control acts only on what they saw.

An id follows from the row. Where a row can come back to a state that it was in before, `renew` tells the two apart.
"""

import hashlib

from ledgerflow.common.errors import AlreadyDecided, InvalidInput
from ledgerflow.models.ledger.rows import Node, Run
from ledgerflow.models.ledger.statuses import ENDED_RUN, LIVE


def of_run(run: Run) -> str:
    state = run.state
    ending = run.status if run.status in ENDED_RUN else None
    return _digest(run.id, ending, state.revision, state.rollback, state.cancelled_by is not None)


def of_node(node: Node) -> str:
    state = node.state
    ending = None if node.status in LIVE else node.status
    counts = [state.revision, state.round, state.failed]
    marks = [state.investigation is not None, state.offer is not None, state.cancel is not None, state.stopping]
    return f"{node.ordinal}-{_digest(node.run_id, node.path, ending, counts, marks)}"


def renew(*rows: Run | Node) -> None:
    """Void the ids that were shown for these rows. The caller saves a node."""
    for row in rows:
        row.state.revision += 1


def ordinal(id: str) -> int:
    """The `ordinal` of the node that an id was made for, or 0."""
    number = id.partition("-")[0]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 10 else 0


def check(row: Run | Node, id: str) -> None:
    if checked(id) != (of_run(row) if isinstance(row, Run) else of_node(row)):
        raise stale(f"Run {row.id}" if isinstance(row, Run) else repr(row.path))


def checked(id: object) -> str:
    if not isinstance(id, str):
        raise InvalidInput(f"shown= takes the `shown` field of a node or of a run's state, not {type(id).__name__}.")
    return id


def stale(what: str) -> AlreadyDecided:
    return AlreadyDecided(f"{what} has changed since it was shown, so nothing was done. Look at it again, then decide.")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
