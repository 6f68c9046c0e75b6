"""A `parallel`: join its branches' outputs into a dict."""

from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine.outcomes import Outcome
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor
from ledgerflow.worker.kinds.flow.joins import joined


class ParallelExecutor(Executor):
    def join(self, attempt: Attempt) -> Outcome:
        node, spec = attempt.node, attempt.spec
        seqs = [node.state.outputs[branch] for branch in spec.lists]
        names = (payloads.dumps(attempt.workflow.graph.specs[ids[-1]].name, "A name") for ids in spec.lists.values())
        pairs = zip(names, attempt.host.values.texts(node.run_id, seqs), strict=True)
        return joined(attempt, "{" + ",".join(f"{name}:{output}" for name, output in pairs) + "}")
