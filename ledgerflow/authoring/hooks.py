"""Functions that are called before and after each attempt at a node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ledgerflow.common.errors import BuildError


@dataclass(frozen=True, kw_only=True)
class NodeCall:
    """What a hook is told. `arguments` and `output` are copies as plain data, with secrets masked."""

    workflow: str
    run_id: str
    trace_id: str
    node: str
    path: str
    kind: str
    phase: str  # "run" for a node's own function; also "prepare", "poll", "reconcile", "resume" and others.
    attempt: int
    arguments: dict[str, Any]
    # The rest is set for `after`.
    status: str | None = None  # "succeeded", "failed", "cancelled", "unknown", or "continues" if there is more to do.
    output: Any = None
    error: dict[str, str] | None = None  # Its code and message.
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Hooks:
    """As a global of the app's module, they apply to all its workflows; as `Workflow(hooks=[...])`, to one.

    They may be `def` or `async def`. One that raises is logged, and the run goes on.
    """

    before: Callable[[NodeCall], object] | None = None
    after: Callable[[NodeCall], object] | None = None

    def __post_init__(self) -> None:
        given = [hook for hook in (self.before, self.after) if hook is not None]
        if not given or not all(map(callable, given)):
            raise BuildError("Hooks needs a function for before=, for after=, or for both.")
