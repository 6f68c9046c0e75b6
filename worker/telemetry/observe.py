"""Runs an attempt with its log context, its span and its hooks."""

import contextvars
import inspect
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ledgerflow.authoring.hooks import NodeCall
from ledgerflow.common import logs, traces
from ledgerflow.models.graphs import provenance
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.values import payloads, redaction
from ledgerflow.orchestrator.engine.outcomes import Crashed, Failed, Outcome, Stopped, Succeeded, Unresolved
from ledgerflow.worker.execution import arguments, executors
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.contexts import Snapshot
from ledgerflow.worker.execution.event_loop import Running
from ledgerflow.worker.telemetry import tracing

log = logging.getLogger(__name__)


class _Subject:
    """What log records say about the attempt. It is worked out only if something is logged."""

    __slots__ = ("_attempt", "_secrets")

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._secrets: list[str] | None = None

    def fields(self) -> dict[str, Any]:
        claim, node = self._attempt.claim, self._attempt.node
        ids = {"trace_id": traces.trace_id(claim.trace_id), "run_id": node.run_id, "workflow": claim.workflow}
        return {**ids, "path": node.path, "attempt": node.attempt}

    def secrets(self) -> list[str]:
        if self._secrets is None:
            self._secrets = arguments.secrets(self._attempt)
        return self._secrets


def execute(attempt: Attempt, work: executors.Work | None = None) -> Outcome:
    """Like `executors.execute`, in a context that ends with the attempt."""
    # Receivers of Celery's signals may have set variables on this thread for this task, so those are added.
    snapshot = attempt.host.snapshot
    context = snapshot.copy(plus=contextvars.copy_context()) if snapshot else Snapshot().copy()
    return context.run(_execute, attempt, work)


def _execute(attempt: Attempt, work: executors.Work | None) -> Outcome:
    subject = _Subject(attempt)
    logs.subject.set(subject)
    if attempt.workflow.hooks or tracing.enabled() or log.isEnabledFor(logging.DEBUG):
        outcome = _watched(attempt, work, subject)
    else:
        outcome = executors.execute(attempt, work)
    if type(outcome) is Failed:
        log.info("The attempt failed with %s: %s", outcome.code, outcome.message)
    return outcome


def execute_alone(attempt: Attempt) -> Outcome:
    """For a process that was made for this one attempt."""
    logs.configure()
    outcome = execute(attempt)
    tracing.flush()
    return outcome


def status_of(attempt: Attempt, outcome: Outcome) -> tuple[str, str | None]:
    """The status that hooks, spans and Flower show for an attempt, and its error's code."""
    unclear = "unknown" if attempt.spec.unrepeatable and attempt.node.phase == "run" else "failed"
    if attempt.timed_out:
        return unclear, "timeout"
    if isinstance(outcome, Failed):
        return "failed" if outcome.definite or outcome.before_call else unclear, str(outcome.code)
    if isinstance(outcome, Crashed):
        return unclear, "worker_crashed"
    return {Succeeded: "succeeded", Outcome: "succeeded", Stopped: "cancelled", Unresolved: "unknown"}.get(
        type(outcome), "continues"
    ), None


def _watched(attempt: Attempt, work: executors.Work | None, subject: _Subject) -> Outcome:
    node, claim = attempt.node, attempt.claim
    # Hooks are about nodes, so they do not hear of a run's admission or of the check of its input.
    hooks = [] if node.phase == "admit" or node.base == ROOT else attempt.workflow.hooks
    about: dict[str, Any] = subject.fields() | {"node": attempt.spec.name, "kind": node.kind, "phase": node.phase}
    attributes = {f"ledgerflow.{name}": value for name, value in about.items()}
    with tracing.span(f"{claim.workflow}.{attempt.spec.name}", attributes, trace_id=claim.trace_id) as noted:
        call = NodeCall(**about, arguments=_guarded(lambda: _arguments(attempt, subject)) or {}) if hooks else None
        if call:
            _call_hooks([one.before for one in hooks], call)
        started = time.monotonic()
        outcome = executors.execute(attempt, work)
        status, code = status_of(attempt, outcome)
        noted.update({"status": status, "error.type": code})
        if call:
            seconds = time.monotonic() - started
            output = _guarded(lambda: _output(attempt, outcome, subject))
            error = {"code": code, "message": getattr(outcome, "message", "")} if code else None
            _call_hooks(
                [one.after for one in hooks], replace(call, status=status, output=output, error=error, seconds=seconds)
            )
    return outcome


def _arguments(attempt: Attempt, subject: _Subject) -> dict[str, Any]:
    graph, shown = attempt.workflow.graph, {}
    for role, located in attempt.claim.sources.items():
        for name, source in located.items():
            if source is None:
                continue
            ref = attempt.spec.reads[role][name]
            data = attempt.host.values.load(attempt.claim, attempt.workflow.code, ref, source)
            if graph.has_secrets:
                schemas = [
                    redaction.narrow(one.whole(graph), one.path) for one in provenance.origins(graph, attempt.spec, ref)
                ]
                schemas += [p.codec.schema for p in attempt.code.functions[role].parameters if p.name == name]
                for schema in schemas:
                    data = (
                        [redaction.redact(one, schema) for one in data]
                        if ref.history
                        else redaction.redact(data, schema)
                    )
            shown[name] = redaction.scrub_data(data, subject.secrets())
    return shown


def _output(attempt: Attempt, outcome: Outcome, subject: _Subject) -> Any:
    if not isinstance(outcome, Succeeded):
        return None
    return redaction.scrub_data(
        redaction.redact(payloads.loads(outcome.payload), attempt.spec.output), subject.secrets()
    )


def _call_hooks(hooks: list[Callable[[NodeCall], object] | None], call: NodeCall) -> None:
    def run(hook: Callable[[NodeCall], object]) -> None:
        if inspect.isawaitable(result := hook(call)):
            Running(lambda: result).result()

    for hook in filter(None, hooks):
        _guarded(run, hook)


def _guarded(work: Callable[..., Any], *args: Any) -> Any:
    try:
        return work(*args)
    except BaseException:  # Not even SystemExit from a hook may end the attempt.
        log.exception("A hook failed, and the run goes on")
        return None
