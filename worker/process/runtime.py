"""Serves one broker message: claim, run, report, and go on in place for as long as hand-off allows."""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ledgerflow.authoring.workflow import Workflow
from ledgerflow.common import settings
from ledgerflow.common.errors import NotFound
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.stores.processes import Lease
from ledgerflow.orchestrator.engine import attempts
from ledgerflow.orchestrator.engine.attempts import Claim, Claimant
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome, Released, Succeeded
from ledgerflow.orchestrator.engine.reports import ISOLATE_AFTER
from ledgerflow.worker.execution import executors
from ledgerflow.worker.execution.attempt import Attempt, Host
from ledgerflow.worker.execution.contexts import Snapshot
from ledgerflow.worker.execution.stalls import Stalls
from ledgerflow.worker.process import isolation
from ledgerflow.worker.process.committer import Committer
from ledgerflow.worker.process.companion import Companion
from ledgerflow.worker.telemetry import observe
from ledgerflow.worker.telemetry.monitor import Monitor

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Delivery:
    """One broker message while a thread serves it, along with the nodes that are handed off to that thread."""

    run_id: str
    queue: str
    chord: str | None  # The fan-out whose chord the message belongs to.
    hands_off_until: float
    attempt: Attempt | None = None
    latest_claim: Claim | None = None  # Set inside the transition, so it may not be committed yet.


class Runtime:
    def __init__(self, workflows: list[Workflow], ledger: Ledger, lease: Lease, *, prefork: bool = False) -> None:
        executors.preload(workflows)
        self.lease, self.committer, self.monitor = lease, Committer(ledger), Monitor()
        by_version = {workflow.graph.version: workflow for workflow in workflows}
        self.stalls, self._fork_server = Stalls(), isolation.ForkServer(by_version)
        self.host = Host(
            by_version,
            ledger,
            self.committer.transact,
            lambda worker: lease.holds and lease.id == worker,
            snapshot=Snapshot(),
            enforces_timeouts=True,
            avoids_loop=lambda: self.stalls.since is not None and not self._fork_server.failed,
        )
        self.companion: Companion | None = None
        self.deliveries: set[Delivery] = set()
        self._prefork = prefork
        self._handoff_seconds = 0 if prefork else settings.handoff_seconds()
        self._tokens = itertools.count(1)
        self._deliveries_by_run: Counter[str] = Counter()
        self._lock = threading.Lock()

    def serve(
        self,
        run_id: str,
        path: str,
        ticket: int | None,
        queue: str,
        chord: str | None,
        in_place: Callable[[Delivery], None],
    ) -> None:
        """`in_place` runs a handed-off node by calling `advance`, which it may wrap in a Celery task."""
        delivery = Delivery(run_id, queue, chord, time.monotonic() + self._handoff_seconds)
        while not self.lease.holds:
            time.sleep(0.05)  # A claim made now would be taken for a dead worker's.
        with self._lock:
            self.deliveries.add(delivery)
            self._deliveries_by_run[run_id] += 1
        try:
            self._commit(delivery, path, lambda view, claimant: self._claim(view, path, ticket, claimant), claims=True)
            if delivery.attempt:
                self.advance(delivery)
            while attempt := delivery.attempt:
                in_place(delivery)
                if delivery.attempt is attempt:
                    break  # It raised. The watchdog recovers the claim.
        except NotFound:
            log.info("Run %s was erased, so its message is dropped", run_id)
        finally:
            with self._lock:
                self.deliveries.remove(delivery)
                self._deliveries_by_run[run_id] -= 1
                if not self._deliveries_by_run[run_id]:
                    del self._deliveries_by_run[run_id]
                    self.committer.forget(run_id)

    def advance(self, delivery: Delivery) -> None:
        """Run the delivery's attempt and report it, which may give the delivery its next attempt."""
        attempt = delivery.attempt
        assert attempt is not None
        watched = self.monitor.started(attempt)
        outcome = self._execute(attempt)
        attempt.returned = True
        try:
            if type(outcome) is isolation.Kept:
                delivery.attempt = None
            else:
                self._report(delivery, attempt, outcome)
        except NotFound:
            raise
        except Exception as error:
            if attempt.spec.traits.has_effects and isinstance(outcome, Succeeded):
                self.committer.keep_result(attempt.claim.key, outcome.payload, error)
                delivery.attempt = None
            else:
                log.exception("Could not record %s of run %s", attempt.node.path, delivery.run_id)
                outcome = Failed(Reason.INTERNAL_ERROR, f"The result could not be recorded: {type(error).__name__}.")
                self._report(delivery, attempt, outcome)
        if watched:
            self.monitor.ended(attempt, outcome, watched)

    def close(self) -> None:
        self.host.close()
        if self.companion:
            self.companion.close()

    def _execute(self, attempt: Attempt) -> Outcome:
        if self._prefork or attempt.node.state.crashes >= ISOLATE_AFTER:
            return isolation.execute(attempt, bounded=not self._prefork)
        if self.stalls.threatens(attempt) and not self._fork_server.failed:
            return isolation.execute(attempt, bounded=True) if self._fork_server.is_ready_for(attempt) else Released()
        return observe.execute(attempt)

    def _claim(self, view: RunView, path: str, ticket: int | None, claimant: Claimant) -> Claim | None:
        return attempts.claim(view, path, ticket, claimant) if view.run.version in self.host.workflows else None

    def _report(self, delivery: Delivery, attempt: Attempt, outcome: Outcome) -> None:
        path, ticket = attempt.node.path, attempt.node.ticket

        def report(view: RunView, claimant: Claimant) -> Claim | None:
            attempts.report(view, path, ticket, outcome)
            goes_on = time.monotonic() < delivery.hands_off_until and self.lease.status == "alive" and self.lease.holds
            goes_on = goes_on and view.run.version in self.host.workflows
            return attempts.hand_off(view, claimant if goes_on else None, delivery.queue, delivery.chord)

        self._commit(delivery, path, report, size=len(outcome.payload) if isinstance(outcome, Succeeded) else 0)

    def _commit(
        self,
        delivery: Delivery,
        path: str,
        change: Callable[[RunView, Claimant], Claim | None],
        *,
        size: int = 0,
        claims: bool = False,
    ) -> None:
        token = next(self._tokens) % 2**31
        delivery.latest_claim = None

        def once(view: RunView) -> Claim | None:
            # An earlier try may have committed and only lost its reply. Then its claim is kept.
            if delivery.latest_claim is None or not attempts.holds(view, delivery.latest_claim):
                delivery.latest_claim = change(view, Claimant(self.lease.id, token))
            return delivery.latest_claim

        if claims:
            claim = self.committer.claim(delivery.run_id, once, path)
        else:
            claim = self.committer.transact(delivery.run_id, once, path, size)
        delivery.attempt = Attempt(self.host, claim) if claim else None
