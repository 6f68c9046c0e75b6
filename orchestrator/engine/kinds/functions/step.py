"""A function with no side effects, which may be called again at any time."""

from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Step(Behaviour):
    pass
