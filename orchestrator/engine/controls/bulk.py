"""Retries or cancels every run of a selection, by the same transitions as for one run.

The runs are walked once, by id, and each batch commits by itself, so stopping loses nothing. `shown` marks the newest
failure or start that the caller was told of. What came later is left alone, so repeating a call with it is harmless.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Literal

from ledgerflow.common.errors import InvalidInput, InvalidState, LedgerflowError, NotFound, RunLocked
from ledgerflow.models.ledger.ledger import Ledger, Transition
from ledgerflow.models.ledger.state import Amounts
from ledgerflow.models.ledger.statuses import ENDED_RUN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.queries import candidates, selection
from ledgerflow.models.queries.candidates import Action
from ledgerflow.models.queries.selection import Criteria
from ledgerflow.models.stores import processes
from ledgerflow.orchestrator.engine import limits, offers, planner
from ledgerflow.orchestrator.engine.controls import cancels, retries

IDS_AT_ONCE, RUNS_AT_ONCE = 4000, 400
_THREADS_WITHOUT_WORKERS = 32

Why = Literal[
    "unknown_outcome", "not_failed", "ended", "already_cancelling", "changed", "rolled_back", "rolling_back",
    "input_refused", "forked", "locked", "refused",
]  # fmt: skip
_MESSAGES: dict[Why, str] = {
    "unknown_outcome": "An action's outcome is unknown, and only a person can settle that. See `ledgerflow inbox`.",
    "not_failed": "Only a failed run can be retried.",
    "ended": "It has already ended.",
    "already_cancelling": "It is already being cancelled.",
    "changed": "It has changed since the runs were counted.",
}


@dataclass(frozen=True)
class Left:
    """Runs that were left as they are for one reason. `example` is the id of one, and `message` says why of that one.

    `code` is unknown_outcome, not_failed, ended, already_cancelling, changed, rolled_back, rolling_back, input_refused,
    forked, locked or, for any other refusal, refused.
    """

    code: Why
    count: int
    example: str
    message: str


@dataclass(frozen=True)
class Report:
    """How a retry or cancel of a selection stands. `done` runs were changed, and `refused` were `left`, for reasons.

    `eligible` is how many it set out to try. `shown` stands for those runs: pass it to a later call to act on no
    others. `next_cursor` is where a call that stopped at its `limit` goes on.
    """

    eligible: int
    shown: str
    done: int = 0
    refused: int = 0
    left: list[Left] = field(default_factory=list)
    next_cursor: str | None = None


def _leaving(report: Report, code: Why, count: int, example: str, message: str) -> Report:
    by_code = {one.code: one for one in report.left}
    first = by_code.get(code, Left(code, 0, example, message))
    by_code[code] = replace(first, count=first.count + count)
    return replace(report, refused=report.refused + count, left=sorted(by_code.values(), key=lambda one: -one.count))


class _Leave(InvalidState):
    def __init__(self, why: Why, message: str | None = None) -> None:
        super().__init__(message or _MESSAGES[why])
        self.why = why


def preview(db: Database, criteria: Criteria, action: Action, shown: str | None = None) -> Report:
    """Which runs the action would try, and which it would leave because of their status."""
    groups = candidates.tally(db, criteria, action, _mark(shown))
    eligible = groups.pop("eligible", candidates.Group(0, "", 0))
    report = Report(eligible.runs, shown or str(eligible.newest))
    for code in (code for code in _MESSAGES if code in groups):
        report = _leaving(report, code, groups[code].runs, groups[code].example, _MESSAGES[code])
    return report


@dataclass
class Walk:
    ledger: Ledger
    db: Database
    criteria: Criteria
    action: Action
    change: Callable[[RunView], None]

    def reports(self, shown: str | None, cursor: str | None, limit: int | None) -> Iterator[Report]:
        """How it stands at the start, and after each batch. From a cursor on, it counts only the runs that it tries."""
        if cursor is not None and shown is None:
            raise InvalidInput("A cursor goes with the `shown` of the report that gave it. Pass both.")
        report = Report(0, shown) if cursor and shown else preview(self.db, self.criteria, self.action, shown)
        yield report
        mark, tried = int(_mark(report.shown) or 0), 0
        threads = Counter[str]()
        for worker in processes.alive(self.db):
            threads.update({route.partition(":")[2]: worker.concurrency for route in worker.routes})
        wanted = candidates.eligible(self.criteria, self.action, mark)
        for ids in selection.ids(self.db, wanted, min(limit or IDS_AT_ONCE, IDS_AT_ONCE), cursor):
            ids = ids if limit is None else ids[: limit - tried]
            for start in range(0, len(ids), RUNS_AT_ONCE):
                report = self._apply(report, ids[start : start + RUNS_AT_ONCE], mark, threads)
                yield report
            if (tried := tried + len(ids)) == limit:
                yield replace(report, next_cursor=ids[-1])
                return

    def _apply(self, report: Report, ids: list[str], mark: int, threads: Counter[str]) -> Report:
        def change(view: RunView) -> None:
            if self.action == "retry" and round((view.run.ended_at or 0) * 1e6) > mark:
                raise _Leave("changed")  # Someone else retried it, and it has failed again.
            try:
                self.change(view)
            except InvalidState as error:
                raise error if isinstance(error, _Leave) else _Leave(_why(view), str(error)) from None
            planner.proceed(view)
            _yield_to_live_work(view, threads)

        batch = [Transition(id, change) for id in ids]
        with ThreadPoolExecutor(2) as halves:  # So that one is planned while Postgres writes the other.
            list(halves.map(self.ledger.apply, filter(None, (batch[::2], batch[1::2]))))
        for one in batch:
            if (error := one.error) is not None:
                report = _leaving(report, *_explained(error, one.run_id))
        return replace(report, done=report.done + sum(one.error is None for one in batch))


def retry(view: RunView, add_budget: Amounts, by: str) -> None:
    if view.run.status != "failed":
        raise _Leave("changed")
    offers.refuse_while_held(view)
    retries.retry(view, None, add_budget, by)


def cancel(view: RunView, status: str | None, wait: bool, by: str) -> None:
    """`status` is the one that it was selected by."""
    run = view.run
    if run.status in ENDED_RUN:
        raise _Leave("ended")
    if run.state.cancelled_by is not None and wait:
        raise _Leave("already_cancelling")
    if status not in (None, run.status, "waiting"):  # A run is also shown as waiting while its row says otherwise.
        raise _Leave("changed")
    cancels.cancel(view, wait, by)


def _yield_to_live_work(view: RunView, threads: Counter[str]) -> None:
    """The rows that became ready go behind all others, and together fill at most half of their queue's threads.

    What follows them is ranked as ever. It comes no faster than they finish, so it builds no backlog.
    """
    for node in (node for node in view.readied if node.status == "pending"):
        limits.put_behind(view, node, max(1, (threads[view.spec(node).queue] or _THREADS_WITHOUT_WORKERS) // 2))


def _why(view: RunView) -> Why:
    state = view.run.state
    if state.input_refused:
        return "input_refused"
    if state.rollback:
        return "rolled_back" if view.run.status in ENDED_RUN else "rolling_back"
    return "forked" if state.latest_fork or state.fork else "refused"


def _explained(error: Exception, run_id: str) -> tuple[Why, int, str, str]:
    if isinstance(error, _Leave):
        return error.why, 1, run_id, str(error)
    if isinstance(error, NotFound):
        return "changed", 1, run_id, _MESSAGES["changed"]
    if isinstance(error, LedgerflowError):
        return "locked" if isinstance(error, RunLocked) else "refused", 1, run_id, str(error)
    # One damaged run must not stop the repair of the rest. The error's text might quote its data.
    return "refused", 1, run_id, f"It could not be changed ({type(error).__name__}). Try it alone to see why."


def _mark(shown: str | None) -> int | None:
    if shown is not None and not (isinstance(shown, str) and shown.isascii() and shown.isdigit() and len(shown) < 18):
        raise InvalidInput("shown= takes the `shown` of a selection's preview or report.")
    return None if shown is None else int(shown)
