"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T", covariant=True)


class lazy(Generic[T]):
    """In Python 3.11, each `functools.cached_property` has one lock for all instances. Shapes nest in any order, so
    two threads would take those locks in opposite orders and deadlock. Here both may compute, and the first one wins.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
