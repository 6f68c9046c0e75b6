"""A task's message while a worker serves it, and Celery's tracer for the nodes that run on its behalf."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
from celery import signals, states
from celery.app.task import Context

log = logging.getLogger(__name__)
_WORK = "ledgerflow_work"


@dataclass(slots=True)
class Message:
    """It stays unacknowledged until `finish`, which only a job on the app's threads may call."""

    args: list[Any]
    request: dict[str, Any]  # Celery's own description of it.
    _callback: dict[str, Any] | None  # Of its chord.
    _backend: Any
    _acknowledge: Callable[[], None]

    @classmethod
    def of(cls, app: Any, request: dict[str, Any], body: bytes, acknowledge: Callable[[], None]) -> "Message":
        args, _kwargs, embedded = orjson.loads(body)
        return cls(args, request, embedded.get("chord"), app.backend, acknowledge)

    @property
    def queue(self) -> str:
        """The broker queue that it came from. We publish with the queue's name as the routing key."""
        queue: str = self.request["delivery_info"]["routing_key"]
        return queue

    @property
    def chord(self) -> str | None:
        """The path of the fan-out whose chord it is a member of. The callback's arguments name it."""
        return self._callback["args"][1] if self._callback else None

    def finish(self) -> None:
        try:
            if self._callback:
                member = Context(self.request, chord=self._callback)
                self._backend.on_chord_part_return(member, states.SUCCESS, None)
        finally:
            self._acknowledge()


def tracer_is_watched() -> bool:
    """Whether the user has receivers of Celery's task signals, as monitoring libraries do."""
    return bool(signals.task_prerun.receivers or signals.task_postrun.receivers or signals.task_success.receivers)


def trace(task: Any, request: dict[str, Any], args: tuple[object, ...], work: Callable[[], None]) -> None:
    """Do `work` in this thread as a call of `task`, through Celery's tracer. The task's body is `do_traced_work`.

    The work is done once whatever the receivers of its signals do. The tracer logs an error in it, and goes on.
    """
    undone = [work]
    try:
        task.__trace__(request["id"], args, {}, request | {"chord": None, _WORK: lambda: undone.pop()()})
    except BaseException:  # Celery catches a receiver's `Exception`, but not `SystemExit` and the like.
        log.exception("Something broke out of Celery's tracer, and the run goes on")
    if undone:
        work()


def do_traced_work(task: Any, *_: object, **__: object) -> None:
    """A receiver of `task_prerun` may add keyword arguments that are meant for the user's own tasks."""
    task.request.get(_WORK)()
