"""`sleep`: a wait for a duration or a date."""

from collections.abc import Callable
from datetime import MAXYEAR, datetime, timedelta
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.chart import Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Duration
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.graphs.options import Options


def sleep(name: str, duration: Duration | datetime | str | Callable[..., Any]) -> Element:
    """Wait, holding no worker.

    `duration` is seconds, a timedelta, or a datetime with a time zone. It can also be a dotted path or a function that
    gives one of those.
    """
    return Sleep(name, duration=duration)


class Sleep(NodeKind):
    kind = "sleep"
    shape = Shape.WAIT

    def define(self, builder: Builder, spec: Spec, duration: Any) -> None:
        if not (isinstance(duration, str) or callable(duration)):
            wake = wake_time(spec.name, duration)
            spec.options.seconds, spec.options.until = wake.seconds, wake.until
        elif not typecheck.fits(given := builder.value(spec, "prepare", duration), float | timedelta | datetime):
            raise BuildError(
                f"{spec.name!r} needs seconds, a timedelta or a datetime, not {typecheck.describe(given)}."
            )


def wake_time(name: str, when: Duration | datetime) -> Options:
    """With either `seconds` or `until` set."""
    if not isinstance(when, datetime):
        return Options(seconds=options.seconds(when, f"The duration of {name!r}", zero=True))
    if when.tzinfo is None:
        raise BuildError(f"The date of {name!r} has no time zone. Give it one, such as tzinfo=UTC.")
    if when.year == MAXYEAR:
        raise BuildError(f"The date of {name!r} is in the year {when.year}. To wait with no end, use wait_for.")
    return Options(until=max(0, when.timestamp()))
