"""Functions that are called before and after each attempt at a node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ledgerflow.common.errors import BuildError


@dataclass(frozen=True, kw_only=True)
class NodeCall:
    """What a hook is told about one attempt.

    - `workflow`, `run_id`, `trace_id`: those of the run.
    - `node`, `path`, `kind`, `attempt`: the node's name, its place in the run, its kind, and the attempt's number.
    - `phase`: "run" for a node's own function; otherwise "prepare", "poll", "reconcile", "resume" and so on.
    - `arguments`: a copy of what the node reads, as plain data with secrets masked.

    These are set only for `after`:

    - `status`: "succeeded", "failed", "cancelled", "unknown", or "continues" if the node has more to do.
    - `output`: a copy like `arguments`.
    - `error`: its `code` and `message`.
    - `seconds`: how long the attempt took.
    """

    workflow: str
    run_id: str
    trace_id: str
    node: str
    path: str
    kind: str
    phase: str
    attempt: int
    arguments: dict[str, Any]
    status: str | None = None
    output: Any = None
    error: dict[str, str] | None = None
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Hooks:
    """Functions that are called `before` and `after` each attempt at a node, with a `NodeCall`.

    As a global of the app's module, they apply to all its workflows; as `Workflow(hooks=[...])`, to one. They may be
    `def` or `async def`. One that raises is logged, and the run goes on.
    """

    before: Callable[[NodeCall], object] | None = None
    after: Callable[[NodeCall], object] | None = None

    def __post_init__(self) -> None:
        given = [hook for hook in (self.before, self.after) if hook is not None]
        if not given or not all(map(callable, given)):
            raise BuildError("Hooks needs a function for before=, for after=, or for both.")
