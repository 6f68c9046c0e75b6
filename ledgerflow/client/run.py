"""One run: look at it, wait for it, and steer it."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ledgerflow.client import inspection
from ledgerflow.client.approval import Approval
from ledgerflow.client.session import Session
from ledgerflow.models import artifacts, documents, payloads, reads
from ledgerflow.models.documents import Document
from ledgerflow.models.errors import InvalidInput, InvalidState, RunFailed
from ledgerflow.models.graph import ROOT
from ledgerflow.models.redaction import redact
from ledgerflow.models.rows import ENDED_RUN
from ledgerflow.models.view import INPUT, RunView
from ledgerflow.orchestrator import forks, repairs, signals, starts

if TYPE_CHECKING:
    from ledgerflow.authoring.options import Budget

T = TypeVar("T")
Timeout = float | timedelta | None
PAGE, MAX_PAGE = 1000, 10_000
POLL_SECONDS = 0.5
SETTLED = (*ENDED_RUN, "waiting_human")
_NOT_GIVEN: Any = object()


class Run:
    """Each method that changes the run takes `by`, which goes on record. It defaults to the client's."""

    def __init__(self, session: Session, id: str) -> None:
        self._session, self._db, self.id = session, session.ledger.db, id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def status(self) -> str:
        return reads.run(self._db, self.id).status

    def state(self, *, offset: int = 0, limit: int = PAGE) -> Document:
        """The state document. Where `next_offset` is not None, pass it as `offset` for more nodes."""
        if not (0 <= offset < 2**31 and 0 <= limit <= MAX_PAGE):
            raise InvalidInput(f"offset must be 0 or more, and limit at most {MAX_PAGE}.")
        run = reads.run(self._db, self.id)
        output = reads.payloads(self._db, self.id, [run.output]).get(run.output or 0)
        page = reads.nodes(self._db, self.id, offset, limit)
        return documents.state(run, self._session.ledger.registry.graph(run.version), output, page, offset)

    def input(self) -> Any:
        graph = self._session.ledger.registry.graph(reads.run(self._db, self.id).version)
        return redact(payloads.loads(reads.payloads(self._db, self.id, [INPUT])[INPUT]), graph.input)

    def node(self, path: str) -> Document:
        """One node's entry in the state document, with its inputs, output and events."""
        return inspection.node_document(self._session, self.id, _path(path))

    def events(self, *, after: int = 0, limit: int | None = None) -> list[Document]:
        """The audit trail, in order. Each event's `seq` is one more than the last."""
        return [documents.event(row) for row in reads.events(self._db, self.id, after, limit)]

    def approvals(self) -> list[Approval]:
        """The approvals and questions that are open."""
        graph = self._session.ledger.registry.graph
        return [
            Approval(self._session, documents.approval(node, workflow, graph(version), subject))
            for node, workflow, version, subject in reads.awaiting_people(self._session.db, self.id, None)
        ]

    def artifacts(self) -> list[Document]:
        return artifacts.of_run(self._db, self.id)

    def wait(self, timeout: Timeout = None) -> str:
        """The run's status, once it has ended or needs a person."""
        return self._await(SETTLED, timeout)[0]

    @overload
    def result(self, timeout: Timeout = None) -> Any: ...
    @overload
    def result(self, timeout: Timeout = None, *, type: type[T]) -> T: ...
    def result(self, timeout: Timeout = None, *, type: Any = None) -> Any:
        """The output, as JSON data or as `type`. Raises `RunFailed` if the run failed or was cancelled."""
        status, reason, error, output = self._await(ENDED_RUN, timeout)
        if status != "completed":
            cause = f" at {error['path'] or 'its start'} ({reason}): {error['message']}" if error else f" ({reason})."
            verb = "failed" if status == "failed" else "was cancelled"
            raise RunFailed(f"Run {self.id} {verb}{cause}", run_id=self.id, status=status, reason=reason)
        if type is None:
            return payloads.loads(output)
        from ledgerflow.authoring.functions import Codec

        return Codec(type, "The result").load(payloads.loads(output), "The result")

    def signal(self, name: str, payload: Any = None, *, key: str | None = None, by: str | None = None) -> None:
        """`name` is a `wait_for` or a `job`, or the path of one instance. A repeated `key` is delivered once."""
        self._change(signals.send, _path(name), payload, None if key is None else payloads.label(key, "The key"), by=by)

    def cancel(self, *, wait_for_jobs: bool = True, by: str | None = None) -> None:
        """Start nothing more but clean-up. Remote jobs are asked to cancel, and waited for unless you say not to."""
        self._change(repairs.cancel, wait_for_jobs, by=by)

    def retry(self, path: str | None = None, *, add_budget: "Budget | None" = None, by: str | None = None) -> None:
        """Run what failed again, or only the node at `path`. All other results are kept."""
        amounts = add_budget.amounts() if add_budget else {}
        self._change(repairs.retry, path and _path(path), amounts, by=by)

    def skip(self, path: str, *, by: str | None = None) -> None:
        """Go on without a node that failed or has not started."""
        self._change(repairs.skip, _path(path), by=by)

    def supply(self, path: str, output: Any, *, by: str | None = None) -> None:
        """Give by hand the output of a node that failed or has not started, and go on."""
        self._change(repairs.supply, _path(path), output, by=by)

    def resolve(
        self, path: str, *, output: Any = _NOT_GIVEN, happened: bool | None = None, by: str | None = None
    ) -> None:
        """Settle an unknown outcome: it happened, with this `output`; or it did not, and may run again."""
        given = output is not _NOT_GIVEN
        if (happened is None and not given) or (happened is False and given):
            raise InvalidInput("Give either output=, if the action took effect, or happened=False, if it did not.")
        self._change(repairs.resolve, _path(path), happened is not False, output if given else None, by=by)

    def stop_waiting(self, path: str, *, by: str | None = None) -> None:
        """Stop polling a job. It fails here, and may go on there."""
        self._change(repairs.stop_waiting, _path(path), by=by)

    def request_cancel(self, path: str, *, by: str | None = None) -> None:
        """Ask the remote side to cancel a job. Polling goes on until it says how the job ended."""
        self._change(repairs.request_cancel, _path(path), by=by)

    def rollback(self, *, by: str | None = None) -> None:
        """Run the compensations of an ended run's actions, latest first."""
        self._change(repairs.roll_back, by=by)

    def fork(self, path: str, *, key: str | None = None, by: str | None = None) -> "Run":
        """A new run that reuses this one's results up to the node at `path`, and runs from there."""

        def describe(view: RunView) -> tuple[str, starts.Start]:
            run, node = view.run, view.node(_path(path))
            if "rollback" in run.state:
                raise InvalidState(f"Run {run.id} was rolled back, so its results no longer hold. Start a new run.")
            if unsettled := [row for row in view.live() if row.kind in ("action", "job")]:
                raise InvalidState(
                    f"{unsettled[0].path!r} has not ended, and a fork would do it again. "
                    "Wait for it, resolve it or cancel the run first."
                )
            input, origin = payloads.loads(view.payload(view.node(ROOT).data)), forks.origin(view, node)
            return run.workflow, starts.Start(input, key, run.trace_id, run.priority, run.tenant or None, actor, origin)

        actor = self._session.actor(by)
        workflow, start = self._session.ledger.transact(self.id, describe)
        return Run(self._session, starts.start(self._session.ledger, workflow, [start])[0])

    def _change(self, change: Callable[..., None], *args: Any, by: str | None) -> None:
        actor = self._session.actor(by)
        self._session.change(self.id, lambda view: change(view, *args, by=actor))

    def _await(self, statuses: tuple[str, ...], timeout: Timeout) -> tuple[str, str | None, Any, str | None]:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        woken = threading.Event()
        with self._session.watcher.watch(self.id, woken.set):
            while (outcome := reads.outcome(self._db, self.id))[0] not in statuses:
                if (left := deadline - time.monotonic()) <= 0:
                    run = reads.run(self._db, self.id)
                    why = f" ({run.reason})" if run.reason else ""
                    raise TimeoutError(f"Run {self.id} is still {run.status}{why} after {seconds:g} s. It goes on.")
                woken.wait(min(left, POLL_SECONDS))
                woken.clear()
        return outcome


def _path(path: str) -> str:
    if not isinstance(path, str) or not path:
        raise InvalidInput("Give a node's path as text, as the state document shows it.")
    text: str = payloads.storable(path[:2000])
    return text
