"""One model call. The worker keeps its conversation and its budget, so it is planned like a step."""

from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Llm(Behaviour):
    pass
