"""One claimed attempt inside a worker: its code, its arguments, and the calls to user functions."""

import contextlib
import importlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from ledgerflow.authoring.context import Artifacts, Context
from ledgerflow.authoring.functions import Function
from ledgerflow.authoring.workflow import Workflow
from ledgerflow.models import artifacts
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import attempts
from ledgerflow.orchestrator.attempts import Claim
from ledgerflow.orchestrator.outcomes import Released
from ledgerflow.orchestrator.service import patiently
from ledgerflow.worker import arguments
from ledgerflow.worker.ending import Ended
from ledgerflow.worker.event_loop import Running
from ledgerflow.worker.resources import Resources
from ledgerflow.worker.values import Values

if TYPE_CHECKING:
    from ledgerflow.worker.asking.shared import Models

T = TypeVar("T")


@dataclass
class Host:
    """What the attempts in one process share. `transact` waits out an outage, so its change may run twice."""

    workflows: dict[str, Workflow]  # By version.
    ledger: Ledger
    transact: Callable[[str, Callable[[RunView], Any]], Any]
    holds_lease: Callable[[str | None], bool] = lambda worker: True
    resources: Resources = field(default_factory=Resources)

    def __post_init__(self) -> None:
        self.values = Values(self.ledger.db)
        if load_model_code(self.workflows.values()):
            _ = self.models  # Before there are threads to race for it.

    @cached_property
    def models(self) -> "Models":
        from ledgerflow.worker.asking.shared import Models

        return Models(self.ledger.db)


def load_model_code(workflows: Iterable[Workflow]) -> bool:
    """Import what model calls need, if there are any: it is too slow for a first call, and too big for other apps."""
    needed = any(spec.kind in ("llm", "agent") for flow in workflows for spec in flow.graph.specs.values())
    for module in ("openai", "aiohttp", "ledgerflow.worker.asking.agent") if needed else ():
        importlib.import_module(module)
    return needed


class Attempt:
    def __init__(self, host: Host, claim: Claim) -> None:
        self.host, self.claim, self.node = host, claim, claim.node
        self.workflow = host.workflows[claim.version]
        self.spec = self.workflow.graph.specs[claim.node.spec]
        self.code = self.workflow.code[claim.node.spec]
        self.called = False  # Whether any of the user's functions has been entered.
        self.received: dict[str, Any] = {}  # The arguments of the latest call.
        self.returned = False
        self.timed_out = False
        self.on_interrupt: Callable[[], object] | None = None
        self._interrupted = False
        self._stop: threading.Event | None = None
        self._running: Running[Any] | None = None

    @cached_property
    def context(self) -> Context:
        node, db = self.node, self.host.ledger.db
        store = Artifacts(
            lambda name, content: patiently(lambda: artifacts.put(db, node.run_id, node.path, name, content)),
            lambda digest: patiently(lambda: artifacts.get(db, digest)),
        )
        stop = self._stop = threading.Event()
        if self._interrupted:
            stop.set()
        ids = {"run_id": node.run_id, "trace_id": self.claim.trace_id, "path": node.path}
        return Context(**ids, attempt=node.attempt, artifacts=store, stop=stop, key_of=node.state.get("key_of"))

    def interrupt(self, *, timed_out: bool = False) -> None:
        """Tell the code to stop. Async code is cancelled, except an action that still has time to finish."""
        if self._interrupted and not timed_out:
            return
        self._interrupted, self.timed_out = True, self.timed_out or timed_out
        if self._stop:
            self._stop.set()
        if self._running and self._cancellable:
            self._running.cancel()
        if self.on_interrupt:
            self.on_interrupt()

    def call(self, role: str) -> Any:
        """Call one of the node's functions with the values that its parameters name."""
        function = self.code.functions[role]
        values = self.arguments(role)
        if not any(parameter.resource for parameter in function.parameters):
            return self.invoke(function, **values)
        with contextlib.ExitStack() as cleanup:
            for parameter in function.parameters:
                if parameter.resource:
                    values[parameter.name] = self.host.resources.get(parameter.resource, cleanup)
            return self.invoke(function, **values)

    def invoke(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.spec.unrepeatable and self.node.phase == "run" and not self._may_act():
            raise Ended(Released())
        self.called = True
        if function.is_async:
            return self.run_async(lambda: function.call(*args, **kwargs))
        result = function.call(*args, **kwargs)
        return self.run_async(lambda: result) if inspect.iscoroutine(result) else result

    def run_async(self, work: Callable[[], Awaitable[T]]) -> T:
        running = Running(work)
        self._running = running
        if self._interrupted and self._cancellable:
            running.cancel()
        try:
            return running.result()
        finally:
            self._running = None

    def transact(self, change: Callable[[RunView, Node], T]) -> T:
        """Write to the ledger in the middle of the attempt. Ends the attempt if it no longer counts."""
        path, ticket = self.node.path, self.node.ticket

        def guarded(view: RunView) -> list[T]:
            node = attempts.current(view, path, ticket)
            return [] if node is None else [change(view, node)]

        results: list[T] = self.host.transact(self.node.run_id, guarded)
        if not results:
            raise Ended(Released())
        return results[0]

    def arguments(self, role: str) -> dict[str, Any]:
        return arguments.for_call(self, role)

    def secrets(self) -> list[str]:
        return arguments.secrets(self)

    @property
    def _cancellable(self) -> bool:
        return self.timed_out or (self.spec.kind != "action" and self.node.phase in ("run", "resume"))

    def _may_act(self) -> bool:
        """False if this process was paused for so long that the ledger may have given the attempt up."""
        return self.host.holds_lease(self.node.worker) and self.host.ledger.db.now() < (self.node.due_at or 0)
