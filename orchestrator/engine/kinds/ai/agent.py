"""A model that calls tools, each as a row of its own."""

from ledgerflow.orchestrator.engine.kinds.ai.caller import Caller


class Agent(Caller):
    pass
