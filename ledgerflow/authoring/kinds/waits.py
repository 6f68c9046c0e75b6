"""Nodes that wait for an event, a time or a remote job, holding no worker."""

from collections.abc import Callable
from datetime import MAXYEAR, datetime, timedelta
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.building.names import Name
from ledgerflow.authoring.kinds import tasks
from ledgerflow.authoring.kinds.blocks import Block
from ledgerflow.authoring.options import Duration
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import DEFAULT_QUEUE, Spec


def wait_for(name: str, *, payload: Any = Any, timeout: Duration | None = None) -> Element:
    """Wait for `run.signal(name, payload)`. At its timeout it fails with `signal_timeout`."""
    return Block("wait_for", _wait_for, name, payload=payload, timeout=timeout)


def _wait_for(builder: Builder, spec: Spec, payload: Any, timeout: Duration | None) -> Any:
    spec.options["timeout"] = options.optional_seconds(timeout, f"The timeout of {spec.name!r}")
    return payload


def sleep(name: str, duration: Duration | datetime | str | Callable[..., Any]) -> Element:
    """Wait for a duration or until a date. A dotted path or a function can give either."""
    return Block("sleep", _sleep, name, duration=duration)


def wake_time(name: str, when: Duration | datetime) -> dict[str, float]:
    if not isinstance(when, datetime):
        return {"seconds": options.seconds(when, f"The duration of {name!r}", zero=True)}
    if when.tzinfo is None:
        raise BuildError(f"The date of {name!r} has no time zone. Give it one, such as tzinfo=UTC.")
    if when.year == MAXYEAR:
        raise BuildError(f"The date of {name!r} is in the year {when.year}. To wait with no end, use wait_for.")
    return {"until": max(0, when.timestamp())}


def _sleep(builder: Builder, spec: Spec, duration: Any) -> None:
    if not (isinstance(duration, str) or callable(duration)):
        spec.options.update(wake_time(spec.name, duration))
    elif not typecheck.fits(given := builder.value(spec, "prepare", duration), float | timedelta | datetime):
        raise BuildError(f"{spec.name!r} needs seconds, a timedelta or a datetime, not {typecheck.describe(given)}.")


def job(
    name: str,
    *,
    submit: Callable[..., Any],
    poll: Callable[..., Any],
    cancel: Callable[..., Any] | None = None,
    every: Duration = 5,
    backoff: float = 1,
    max_every: Duration = 300,
    deadline: Duration | None = timedelta(days=7),
    timeout: Duration = 60,
    queue: str = DEFAULT_QUEUE,
) -> Element:
    """A long remote job. `submit` returns its id; `poll` and `cancel` receive that as `job_id`.

    Polls come `every` so often, times `backoff` after each, up to `max_every`. `timeout` is for one call.
    """
    pace = {"every": every, "backoff": backoff, "max_every": max_every, "deadline": deadline}
    return Block("job", _job, name, submit=submit, poll=poll, cancel=cancel, timeout=timeout, queue=queue, **pace)


def _job(
    builder: Builder, spec: Spec, submit: Any, poll: Any, cancel: Any, timeout: Duration, queue: str, **pace: Any
) -> Any:
    tasks.place(spec, timeout, queue)
    every = options.seconds(pace["every"], f"every= of {spec.name!r}")
    if not isinstance(pace["backoff"], int | float) or not 1 <= pace["backoff"] <= 100:
        raise BuildError(f"backoff= of {spec.name!r} is a factor from 1 to 100, not {pace['backoff']!r}.")
    spec.options.update(
        every=every,
        backoff=pace["backoff"],
        max_every=max(every, options.seconds(pace["max_every"], f"max_every of {spec.name!r}")),
        deadline=options.optional_seconds(pace["deadline"], f"The deadline of {spec.name!r}"),
        cancellable=cancel is not None,
    )
    job_id = {"job_id": Name("data", "", tasks.attach_action(builder, spec, "submit", submit, {}))}
    if cancel is not None:
        builder.function(spec, "cancel", cancel, job_id)
    return typecheck.without_none(builder.function(spec, "poll", poll, job_id).returns)
