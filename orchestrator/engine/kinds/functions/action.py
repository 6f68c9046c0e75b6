"""A function with side effects. Its trait `has_effects` brings in `unknowns.py` and `unsettled.py`."""

from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Action(Behaviour):
    pass
