"""Context variables and the decimal context, of which each attempt gets its own copy."""

import contextvars
import decimal
from collections.abc import Mapping
from typing import Any


class Snapshot:
    """The calling thread's context as it is now. A worker takes one after it has imported the app."""

    def __init__(self) -> None:
        # Copying a context shares its values, and the decimal context is one that code changes in place.
        self._decimal = decimal.getcontext().copy()
        self._values = contextvars.copy_context()

    def copy(self, plus: Mapping[contextvars.ContextVar[Any], Any] | None = None) -> contextvars.Context:
        context = self._values.copy()
        for variable, value in plus.items() if plus else ():
            context.run(variable.set, value)
        context.run(decimal.setcontext, self._decimal.copy())
        return context
