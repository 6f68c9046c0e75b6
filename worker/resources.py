"""Opens and closes what nodes ask to have injected."""

import contextlib
import inspect
import threading
from collections.abc import Callable
from typing import Any

from ledgerflow.authoring.options import Resource
from ledgerflow.worker.event_loop import Running


class Resources:
    def __init__(self) -> None:
        self.replacements: dict[Callable[[], Any], Any] = {}  # By factory; the test kit fills it.
        self._shared: dict[Callable[[], Any], Any] = {}
        self._lifetime = contextlib.ExitStack()
        self._lock = threading.Lock()

    def get(self, resource: Resource, cleanup: contextlib.ExitStack) -> Any:
        factory = resource.factory
        if factory in self.replacements:
            return self.replacements[factory]
        if not resource.shared:
            return _open(factory, cleanup)
        with self._lock:
            if factory not in self._shared:
                self._shared[factory] = _open(factory, self._lifetime)
            return self._shared[factory]


def _open(factory: Callable[[], Any], cleanup: contextlib.ExitStack) -> Any:
    """Only a factory that yields is cleaned up: another may hand out an object that it shares."""
    inner = inspect.unwrap(factory)
    if inspect.isgeneratorfunction(inner):
        manage = contextlib.contextmanager(factory) if inspect.isgeneratorfunction(factory) else factory
        return cleanup.enter_context(manage())
    if inspect.isasyncgenfunction(inner):
        manager = (contextlib.asynccontextmanager(factory) if inspect.isasyncgenfunction(factory) else factory)()
        value = Running(manager.__aenter__).result()
        cleanup.push(lambda *error: Running(lambda: manager.__aexit__(*error)).result())
        return value
    return Running(factory).result() if inspect.iscoroutinefunction(factory) else factory()
