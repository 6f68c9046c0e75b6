"""Runs an attempt in a process of its own, which can be killed and whose crash harms nobody.

The processes are forked from a server that has the workflows loaded and has started no threads.
"""

import contextlib
import multiprocessing
import os
import signal
import threading

from ledgerflow.authoring import app
from ledgerflow.models import settings
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import attempts, outcomes
from ledgerflow.orchestrator.attempts import Claim
from ledgerflow.orchestrator.outcomes import Crashed, Outcome, Released
from ledgerflow.worker import executors
from ledgerflow.worker.attempt import Attempt, Host
from ledgerflow.worker.committer import Committer

MAX_SUSPECTS = 24  # Each process needs a database connection.
_FAILED, _REPORTED = 201, 202  # Exit codes that say the child recorded its own outcome.
_suspects = threading.BoundedSemaphore(MAX_SUSPECTS)
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["ledgerflow.worker.preload"])


def execute(attempt: Attempt, *, bounded: bool) -> Outcome:
    """The child reports to the ledger itself; what this returns counts only if it did not."""
    node = attempt.node
    if bounded and not _suspects.acquire(timeout=min(attempt.spec.timeout / 4, 10)):
        return Released()
    try:
        child = _processes.Process(target=_run_child, args=(node.run_id, node.path, node.ticket))
        child.start()
        attempt.on_interrupt = lambda: _signal(child.pid, signal.SIGKILL if attempt.timed_out else signal.SIGUSR1)
        if attempt.timed_out:
            child.kill()
        child.join()
        attempt.on_interrupt = None
    finally:
        if bounded:
            _suspects.release()
    if child.exitcode == _REPORTED:
        return Outcome()
    if child.exitcode == _FAILED:
        return outcomes.Failed("error", "It failed in its own process.")
    if attempt.timed_out:
        return outcomes.timeout(node.name, attempt.spec.timeout)
    return Crashed(alone=True)


def _signal(pid: int | None, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        if pid:
            os.kill(pid, number)


def _run_child(run_id: str, path: str, ticket: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    ledger = Ledger(settings.database_url(), connections=1)
    transact = Committer(ledger).transact

    def describe(view: RunView) -> Claim | None:
        node = attempts.current(view, path, ticket)
        return attempts.describe(view, node) if node else None

    if claim := transact(run_id, describe):
        attempt = Attempt(Host({flow.graph.version: flow for flow in app.load()}, ledger, transact), claim)
        signal.signal(signal.SIGUSR1, lambda *_: attempt.interrupt())
        outcome = executors.execute(attempt)
        transact(run_id, lambda view: attempts.report(view, path, ticket, outcome))
        if isinstance(outcome, outcomes.Failed):
            raise SystemExit(_FAILED)
    raise SystemExit(_REPORTED)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
