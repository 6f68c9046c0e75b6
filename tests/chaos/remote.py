"""The remote side of every action: one book for each run, in which an action's effect is a line."""

import time
from typing import NamedTuple


class Effect(NamedTuple):
    name: str
    path: str
    key: str
    at: float


def record(journal, name, n, ctx):
    journal.add(f"effects-{n}", name, ctx.path, ctx.idempotency_key, time.time())


def effects(journal, n, name=None):
    return [Effect(*line) for line in journal.read(f"effects-{n}") if name in (None, line[0])]


def never_gets_through(n):
    """For these runs, every request of an idempotent action is lost."""
    return n % 4 == 1


def never_hears_back(n):
    """For these, every reply is."""
    return n % 4 == 2
