"""Agents that hand the work to each other, each turn as a row of its own."""

from ledgerflow.orchestrator.engine.kinds.ai.caller import Caller


class Team(Caller):
    pass
