"""What a worker does for each kind of node, in each of its phases."""

from collections.abc import Callable
from typing import Any

from ledgerflow.authoring.kinds.flow.cases import DEFAULT_CASE, case_label
from ledgerflow.authoring.kinds.waiting.sleep import wake_time
from ledgerflow.authoring.values import Done, NotDone
from ledgerflow.common.errors import BuildError, PayloadTooLarge
from ledgerflow.common.service import patiently
from ledgerflow.models.queries import reads
from ledgerflow.models.stores import processes
from ledgerflow.models.values import notes, payloads, redaction
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome, Parked, Prepared, Succeeded, Unresolved
from ledgerflow.worker.agents import grants, team
from ledgerflow.worker.execution import admission, failures, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import refusal


def execute(attempt: Attempt, executor: "Executor | None" = None) -> Outcome:
    """Never raises: whatever happens is an outcome."""
    node = attempt.node
    try:
        outcome = (executor or BY_PHASE.get(node.phase) or EXECUTORS[node.kind])(attempt)
    except BaseException as error:
        outcome = failures.outcome_of(attempt, error)
    if isinstance(outcome, Failed):
        failures.scrub(attempt, outcome)
    return outcome


def check_problem(attempt: Attempt, output: Any) -> str | None:
    """Why the node's `check` refuses an output, if it does."""
    check = attempt.code.functions.get("check")
    if check is None or attempt.invoke(check, output):
        return None
    name = getattr(check.call, "__name__", "<lambda>")
    return f"The output of {attempt.node.name!r} did not pass its check{'' if name == '<lambda>' else ' ' + name}."


def _function(attempt: Attempt) -> Outcome:
    output = attempt.call("run")
    payload = outputs.returned(attempt, output)
    if problem := check_problem(attempt, output):
        return Failed("check_failed", problem, details={"raw": _as_shown(attempt, payload)})
    return Succeeded(payload)


def _as_shown(attempt: Attempt, payload: str) -> str:
    return payloads.dumps(redaction.redact(payloads.loads(payload), attempt.spec.output), "The output")


def _finish(attempt: Attempt) -> Outcome:
    return Succeeded(outputs.of_call(attempt, "run", attempt.call("run")))


def _reconcile(attempt: Attempt) -> Outcome:
    doubt, db = attempt.node.state["doubt"], attempt.host.ledger.db
    # Asked first: only then does "not done" also mean "never will be".
    over = doubt["over"] or patiently(lambda: processes.has_exited(db, doubt["worker"]))
    verdict = attempt.call("reconcile")
    if isinstance(verdict, Done):
        return Succeeded(outputs.returned(attempt, verdict.value))
    return Unresolved(verdict is NotDone or isinstance(verdict, NotDone), over)


def _poll(attempt: Attempt) -> Outcome:
    result = attempt.call("poll")
    return Parked() if result is None else Succeeded(outputs.returned(attempt, result))


def _cancel(attempt: Attempt) -> Outcome:
    attempt.call("cancel")
    return Parked()


def _reuse(attempt: Attempt) -> Outcome:
    return Succeeded(attempt.host.values.texts(attempt.claim.fork_of or "", [attempt.node.state["reuse"]])[0])


def _approval(attempt: Attempt) -> Outcome:
    subject = outputs.of_call(attempt, "prepare", attempt.call("prepare"))
    needed = attempt.call("when") if "when" in attempt.code.functions else True
    if needed is None:  # A forgotten `return` must not approve.
        return Failed("condition_error", f"when= of {attempt.node.name!r} gave None. Return True or False.", True)
    if "grant" in attempt.spec.options:
        return grants.ask_unless_covered(attempt, bool(needed), subject)
    return Prepared(bool(needed), subject)


def _each(attempt: Attempt) -> Outcome:
    given, name = attempt.call("prepare"), attempt.node.name
    items = notes.split(given)[0]
    if not isinstance(items, list | tuple):
        return Failed("not_a_list", f"{name!r} needs a list to run over, but got {type(items).__name__}.", True)
    if len(items) > payloads.MAX_ITEMS:
        message = (
            f"{name!r} got {len(items)} items, over the limit of {payloads.MAX_ITEMS}. Split them over several runs."
        )
        return Failed("too_many_items", message, True)
    return Prepared(len(items), outputs.of_call(attempt, "prepare", list(given) if type(given) is tuple else given))


def _route(attempt: Attempt) -> Outcome:
    case, cases = case_label(attempt.call("prepare")), attempt.spec.lists
    if case not in cases and DEFAULT_CASE not in cases:
        return Failed("no_route", f"{attempt.node.name!r} has no case {case[:200]!r}. Add it, or add default=.", True)
    return Prepared(case if case in cases else DEFAULT_CASE)


def _sleep(attempt: Attempt) -> Outcome:
    try:
        return Prepared(wake_time(attempt.node.name, attempt.call("prepare")))
    except BuildError as error:
        raise refusal(error, "condition_error") from None


def _join(attempt: Attempt) -> Outcome:
    node, spec = attempt.node, attempt.spec
    if node.kind == "parallel":
        seqs = [node.state["outputs"][lane] for lane in spec.lists]
        names = (payloads.dumps(attempt.workflow.graph.specs[ids[-1]].name, "A name") for ids in spec.lists.values())
        pairs = zip(names, attempt.host.values.texts(node.run_id, seqs), strict=True)
        text = "{" + ",".join(f"{name}:{output}" for name, output in pairs) + "}"
    else:
        results = patiently(lambda: reads.item_results(attempt.host.ledger.db, node.run_id, node.path))
        collects = spec.options["on_error"] == "collect"
        text = "[" + ",".join(_collected(*result) if collects else result[1] or "null" for result in results) + "]"
    try:
        payloads.check_size(text, f"The joined output of {node.name!r}", payloads.MAX_JOINED_BYTES)
    except PayloadTooLarge as error:
        raise refusal(error, "output_too_large") from None
    return Succeeded(text)


def _collected(error: dict[str, Any] | None, output: str | None) -> str:
    if error is None:
        return f'{{"ok":true,"value":{output or "null"}}}'
    fields = {name: error[name] for name in ("node", "path", "code", "message", "raw") if name in error}
    return payloads.dumps({"ok": False, **fields}, "A failure")


def _llm(attempt: Attempt) -> Outcome:
    from ledgerflow.worker.agents.turn import Turn

    return Turn(attempt).run()


def _agent(attempt: Attempt) -> Outcome:
    from ledgerflow.worker.agents.agent import AgentTurn

    return AgentTurn(attempt).run()


Executor = Callable[[Attempt], Outcome]
BY_PHASE: dict[str, Executor] = {
    "admit": lambda attempt: Prepared(),  # Being claimed is all that there is to it.
    "reuse": _reuse,
    "reconcile": _reconcile,
    "poll": _poll,
    "cancel": _cancel,
    "join": _join,
    "verify": admission.check_offer,
    "until": lambda attempt: Prepared(bool(attempt.call("until"))),
}
EXECUTORS: dict[str, Executor] = {
    "step": _function,
    "action": _function,
    "llm": _llm,
    "agent": _agent,
    "team": team.execute,
    "finish": _finish,
    "workflow": admission.enter_sub_workflow,
    "approval": _approval,
    "ask": _approval,
    "each": _each,
    "route": _route,
    "sleep": _sleep,
}
