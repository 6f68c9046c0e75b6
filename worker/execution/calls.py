"""Calls a node's functions with the values and resources that their parameters name."""

import contextlib
from typing import Any

from ledgerflow.worker.execution import arguments
from ledgerflow.worker.execution.attempt import Attempt


def call(attempt: Attempt, role: str) -> Any:
    """`role` is the one under which the builder bound the function, such as "run" or "prepare"."""
    function = attempt.code.functions[role]
    values = arguments.for_call(attempt, role)
    if not function.resources:  # The usual case, which is spared the cost of an ExitStack.
        result = attempt.invoke(function, **values)
        attempt.acted = attempt.acts
        return result
    with contextlib.ExitStack() as cleanup:
        for name, resource in function.resources.items():
            values[name] = attempt.host.resources.get(resource, cleanup, attempt.wait_for)
        result = attempt.invoke(function, **values)
        attempt.acted = attempt.acts  # Before the clean-up, which may raise.
        return result


def check_problem(attempt: Attempt, output: Any) -> str | None:
    """Why the node's `check` refuses an output, if it does."""
    check = attempt.code.functions.get("check")
    if check is None or attempt.invoke(check, output):
        return None
    name = getattr(check.call, "__name__", "<lambda>")
    return f"The output of {attempt.node.name!r} did not pass its check{'' if name == '<lambda>' else ' ' + name}."
