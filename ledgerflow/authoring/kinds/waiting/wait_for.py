"""`wait_for`: a wait for a signal from outside."""

from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.chart import Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Duration
from ledgerflow.models.graphs.graph import Spec


def wait_for(name: str, *, payload: Any = Any, timeout: Duration | None = None) -> Element:
    """Wait for `run.signal(name, payload)`. The payload is the node's output. A signal that comes early is kept.

    - `payload`: the type that the payload must have.
    - `timeout`: how long to wait before it fails with `signal_timeout`. By default there is no limit.
    """
    return WaitFor(name, payload=payload, timeout=timeout)


class WaitFor(NodeKind):
    kind = "wait_for"
    shape = Shape.WAIT

    def define(self, builder: Builder, spec: Spec, payload: Any, timeout: Duration | None) -> Any:
        spec.options.timeout = options.optional_seconds(timeout, f"The timeout of {spec.name!r}")
        return payload
