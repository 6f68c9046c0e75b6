"""From an exception in an attempt to the outcome that is recorded."""

import asyncio
import traceback

from ledgerflow.authoring.values import Cancelled, Fail
from ledgerflow.models import redaction
from ledgerflow.orchestrator import outcomes
from ledgerflow.orchestrator.outcomes import Failed, Outcome, Stopped
from ledgerflow.worker.attempt import Attempt
from ledgerflow.worker.ending import Ended

MAX_MESSAGE, MAX_TRACEBACK, MAX_RAW = 4000, 4000, 64_000
_CONDITIONS = ("prepare", "until")


def outcome_of(attempt: Attempt, error: BaseException) -> Outcome:
    if isinstance(error, Ended):
        return error.outcome
    if isinstance(error, Fail):
        return Failed(error.code, error.message, definite=True)
    if isinstance(error, Cancelled):
        return outcomes.timeout(attempt.node.name, attempt.spec.timeout) if attempt.timed_out else Stopped()
    return _unexpected(attempt, error)


def _unexpected(attempt: Attempt, error: BaseException) -> Outcome:
    node = attempt.node
    if isinstance(error, asyncio.CancelledError) and attempt.timed_out:
        return outcomes.timeout(node.name, attempt.spec.timeout)
    if isinstance(error, asyncio.CancelledError) and attempt.context.cancelled and node.kind != "action":
        return Stopped()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_ours(frame.filename)]
    details = {"type": type(error).__name__, "traceback": "".join(traceback.format_list(frames))[-MAX_TRACEBACK:]}
    message = "".join(traceback.format_exception_only(error)).strip()
    if node.phase in _CONDITIONS:
        return Failed("condition_error", f"A function of {node.name!r} raised {message}", True, details)
    return Failed("error", message, details=details, before_call=not attempt.called)


def _is_ours(filename: str) -> bool:
    return filename.startswith(__file__.removesuffix("failures.py")) or "concurrent/futures" in filename


def scrub(attempt: Attempt, failed: Failed) -> None:
    secrets = attempt.secrets()
    failed.message = redaction.scrub(failed.message, secrets)[:MAX_MESSAGE]
    for name, value in failed.details.items():
        if isinstance(value, str):
            failed.details[name] = redaction.scrub(value, secrets)[:MAX_RAW]
