"""Runs an attempt in a process of its own, which can be killed and whose crash harms nobody.

The processes are forked from a server that has the workflows loaded and has started no threads.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue

from ledgerflow.authoring import app
from ledgerflow.common import settings
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import attempts, outcomes
from ledgerflow.orchestrator.engine.attempts import Claim
from ledgerflow.orchestrator.engine.outcomes import Crashed, Outcome, Released
from ledgerflow.worker.execution.attempt import Attempt, Host
from ledgerflow.worker.process.committer import Committer
from ledgerflow.worker.telemetry import observe

log = logging.getLogger(__name__)
MAX_PROCESSES = 24  # Each process needs a database connection.
_FAILED, _REPORTED, _KEPT = 201, 202, 203  # Exit codes that say the child recorded its own outcome.
_free_slots = threading.BoundedSemaphore(MAX_PROCESSES)
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["ledgerflow.worker.process.preload"])


class Kept(Outcome):
    """The child could not record an action's result and has set it aside, so the parent must report nothing."""


def warm_up() -> None:
    """Start the fork server now, so that loading the workflows does not count against the first node's timeout."""
    child = _processes.Process()
    child.start()
    child.join()


class ForkServer:
    """Starts the fork server when an attempt first needs it. If that fails, attempts stay in the worker's process."""

    def __init__(self, versions: Iterable[str]) -> None:
        self.failed = False
        self._versions = sorted(versions)
        self._once, self._tried = threading.Lock(), threading.Event()

    def is_ready_for(self, attempt: Attempt) -> bool:
        if self._once.acquire(blocking=False):
            threading.Thread(target=self._start, name="ledgerflow-fork-server", daemon=True).start()
        return self._tried.wait(_longest_wait(attempt)) and not self.failed

    def _start(self) -> None:
        child = _processes.Process(target=_exit_unless_loaded, args=(self._versions,))
        with contextlib.suppress(OSError, EOFError):  # The app raised as it was imported.
            child.start()
            child.join()
        self.failed = child.exitcode != 0
        if self.failed:
            log.error(
                "The app could not be imported a second time, or its workflows have changed on disk. "
                "So async nodes stay in this process, and wait whenever the event loop is blocked."
            )
        self._tried.set()


def _exit_unless_loaded(versions: list[str]) -> None:
    raise SystemExit(sorted(flow.graph.version for flow in app.load()) != versions)


def _longest_wait(attempt: Attempt) -> float:
    """An attempt that would have to wait longer for a process is given back, and gets its whole timeout again."""
    return min(attempt.spec.timeout / 4, 10)


def execute(attempt: Attempt, *, bounded: bool) -> Outcome:
    """The child reports to the ledger itself. The outcome returned here is recorded only if it did not.

    With `bounded`, it first waits for one of MAX_PROCESSES slots.
    """
    node = attempt.node
    if bounded and not _free_slots.acquire(timeout=_longest_wait(attempt)):
        return Released()
    try:
        child = _run_to_its_end(attempt)
    finally:
        if bounded:
            _free_slots.release()
    if child.exitcode == _REPORTED:
        return Outcome()
    if child.exitcode == _KEPT:
        return Kept()
    if child.exitcode == _FAILED:
        return outcomes.Failed("error", "It failed in its own process.")
    if attempt.timed_out:
        return outcomes.timeout(node.name, attempt.spec.timeout)
    return Crashed(alone=True)


def _run_to_its_end(attempt: Attempt) -> BaseProcess:
    theirs, ours = _processes.Pipe(duplex=False)
    child = _processes.Process(target=_run_child, args=(*attempt.claim.key, theirs))

    def interrupt() -> None:
        with contextlib.suppress(OSError):
            if attempt.timed_out:
                child.kill()
            else:
                ours.send_bytes(b"stop")

    with ours:
        with theirs:
            child.start()
        attempt.on_interrupt = interrupt
        if attempt.context.cancelled:
            interrupt()
        child.join()
        attempt.on_interrupt = None
    # A failed action may be tried again once this returns, so it must leave nothing running.
    ended_cleanly = child.exitcode in (_REPORTED, _KEPT) or (child.exitcode == _FAILED and not attempt.acts)
    if child.pid and not ended_cleanly:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # Programs that it started could still act.
    return child


def _run_child(run_id: str, path: str, ticket: int, parent: Connection) -> None:
    os.setpgid(0, 0)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # The parent handles these. SIG_IGN would be inherited.
    started: SimpleQueue[Attempt] = SimpleQueue()
    threading.Thread(target=_follow_parent, args=(parent, started), daemon=True).start()
    ledger = Ledger(settings.database_url(), connections=1)
    committer = Committer(ledger)
    transact, exit_code = committer.transact, _REPORTED

    def describe(view: RunView) -> Claim | None:
        node = attempts.current(view, path, ticket)
        return attempts.describe(view, node) if node else None

    if claim := transact(run_id, describe):
        host = Host({flow.graph.version: flow for flow in app.load()}, ledger, transact, enforces_timeouts=True)
        attempt = Attempt(host, claim)
        started.put(attempt)
        outcome = observe.execute_alone(attempt)
        try:
            transact(run_id, lambda view: attempts.report(view, path, ticket, outcome))
        except Exception as error:
            if not (attempt.spec.traits.has_effects and isinstance(outcome, outcomes.Succeeded)):
                raise
            committer.keep_result(claim.key, outcome.payload, error)
            exit_code = _KEPT
        host.close()
        if isinstance(outcome, outcomes.Failed):
            raise SystemExit(_FAILED)
    raise SystemExit(exit_code)


def _follow_parent(parent: Connection, started: SimpleQueue[Attempt]) -> None:
    """Interrupt the attempt when the parent says so, and exit when the parent dies."""
    with contextlib.suppress(EOFError):
        while parent.recv_bytes():
            threading.Thread(target=lambda: started.get().interrupt(), daemon=True).start()
    os.killpg(0, signal.SIGKILL)
