"""An agent's turn. Its tool calls are rows with predictable paths, so the ledger says how far they have got."""

import json
from typing import Any

from ledgerflow.authoring.agents import TRANSFER
from ledgerflow.models import model_calls, payloads, redaction
from ledgerflow.models.errors import InvalidInput
from ledgerflow.models.model_calls import Ending, History, Message
from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import budgets
from ledgerflow.orchestrator.outcomes import Call, Called, Failed, Outcome, Parked, Succeeded
from ledgerflow.orchestrator.service import patiently
from ledgerflow.worker.asking import grants, team
from ledgerflow.worker.asking.request import record_of
from ledgerflow.worker.asking.turn import Turn
from ledgerflow.worker.attempt import Ended

ToolCall = dict[str, str]


class AgentTurn(Turn):
    handoff: dict[str, str] | None = None

    def take(self) -> Outcome:
        head = self.state.get("head") or self._conversation()
        earlier, turns = self.history(head), self.state.get("turns", 0)
        if "head" not in self.state:
            new = self._start(earlier)
        elif calls := earlier.last.get("tool_calls"):
            new = self._results(calls, started=True)
            self.records.append(lambda view, node: self._keep_unsent(view, node, new))
        else:
            new = self.repair(earlier)
        if self.handoff:
            self._set(handoff=self.handoff)
            return Succeeded("null")
        if self.state.get("repeats", 0) > 1:
            return Failed("repeated_call", f"{self.node.name!r} made the same call three times in a row.", True)
        most = self.attempt.spec.options["max_turns"]
        if turns >= most:
            return Failed(
                "turn_limit", f"{self.node.name!r} gave no answer in {most} turns. A retry grants more.", True
            )
        request = self.request(head, earlier.messages, new, self._tools())
        reply = request.send()
        if not reply.tool_calls:
            self._set(turns=turns + 1)
            return self.conclude(request, reply, may_repair=turns + 1 < most)
        request.note_reply(reply, reply.message)
        digest = payloads.digest([[call.name, "".join(call.arguments.split())] for call in reply.tool_calls])
        repeats = self.state.get("repeats", 0) + 1 if digest == self.state.get("latest") else 0
        count = self.state.get("calls", 0) + len(reply.tool_calls)
        self._set(turns=turns + 1, latest=digest, repeats=repeats, calls=count, failures=0)
        made = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        self._results(made, started=False)
        return Parked()  # No call needs a row, so the next turn can answer them all.

    def given_up(self, view: RunView, node: Node) -> None:
        """An operator's retry goes on from here, with new turns."""
        for name in ("turns", "repeats", "latest", "throttled"):
            node.state.pop(name, None)

    def _set(self, **state: Any) -> None:
        self.state.update(state)
        self.records.append(lambda view, node: node.state.update(state))

    def _keep_unsent(self, view: RunView, node: Node, new: list[Message]) -> None:
        if (head := node.state["head"]) == self.state["head"]:
            node.state["head"] = view.log(model_calls.NOTED, node, record_of(self.attempt, messages=new), after=head)

    def _tools(self) -> list[dict[str, Any]]:
        functions = (
            {"name": name, "description": offer.description, "parameters": offer.arguments.schema}
            for name, offer in self.code.tools.items()
        )
        return [{"type": "function", "function": function} for function in functions]

    def _conversation(self) -> int | None:
        if not (name := self.attempt.spec.options.get("conversation")):
            return None

        def latest(view: RunView, node: Node) -> int | None:
            sharing = {spec.name for spec in view.graph.specs.values() if spec.options.get("conversation") == name}
            rows = (row for agent in sharing for row in view.rounds(node.scope + agent) if row.ended_at)
            return max((row.state["head"] for row in rows if "head" in row.state), default=None)

        return self.attempt.transact(latest)

    def _start(self, earlier: History) -> list[Message]:
        opening = self.opening()
        if handed := self.state.get("handed"):
            return [*opening, *team.inheritance(self.history(handed["head"]).messages, handed)]
        unanswered = [_answer(call, "This call was interrupted.") for call in earlier.last.get("tool_calls") or ()]
        system = opening[:1] if opening[0]["role"] == "system" else []
        return [*system, *unanswered, *opening[len(system) :]]

    def _results(self, calls: list[ToolCall], *, started: bool) -> list[Message]:
        """Ends the attempt if a call has yet to run. Reads run side by side; anything else runs alone, in order."""
        first, db = self.state["calls"] - len(calls) + 1, self.attempt.host.ledger.db
        names = [f"{call['name']}-{number}" for number, call in enumerate(calls, first)]
        known = [name for call, name in zip(calls, names, strict=True) if call["name"] in self.code.tools]
        paths = [f"{self.node.path}.{name}{suffix}" for name in known for suffix in ("", ".approval")]
        ended = patiently(lambda: model_calls.endings(db, self.node.run_id, paths)) if started else {}
        answers, batch = [], list[Call]()
        for call, name in zip(calls, names, strict=True):
            result = self._result(call, name, ended)
            if isinstance(result, str):
                answers.append(_answer(call, result))
            elif self.attempt.workflow.graph.specs[result.spec].kind == "step":
                batch.append(result)
            else:
                raise Ended(Called(batch or [result]))
        if batch:
            raise Ended(Called(batch))
        return answers

    def _result(self, call: ToolCall, name: str, ended: dict[str, Ending]) -> str | Call:
        """What to tell the model, or the row that must run first."""
        offer, path = self.code.tools.get(call["name"]), f"{self.node.path}.{name}"
        if offer is None:
            return f"Error: there is no such tool. Your tools are: {', '.join(self.code.tools)}."
        if offer.spec and (done := ended.get(path)):
            if done.error and done.error["code"] == budgets.EXHAUSTED and done.error.get("budget") != path:
                raise Ended(team.failed_by(done))
            if done.status != "succeeded":
                return f"Error: {done.error['message'] if done.error else 'the call was ' + done.status}"
            value = redaction.redact(payloads.loads(done.output), offer.spec.output)
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        try:
            arguments = offer.arguments.dump(json.loads(call["arguments"]), "The call")
        except (InvalidInput, ValueError, RecursionError) as error:
            return f"Error: the arguments are not valid, so the tool did not run. {error}"
        if offer.spec is None:
            if self.handoff:
                return "Error: the work can be handed to only one agent."
            self.handoff = {"to": call["name"].removeprefix(TRANSFER), **json.loads(arguments)}
            return "Handed over."
        if self.state.get("repeats", 0) > (offer.spec.kind == "step"):
            return "Error: you have just made this same call, so it did not run again. Use its result."
        if gate := offer.spec.attached.get("approval"):
            if (verdict := ended.get(f"{path}.approval")) is None:
                return Call(gate, f"{name}.approval", arguments)
            if verdict.status != "succeeded":
                return f"Error: not approved, so the tool did not run. {(verdict.error or {}).get('message', '')}"
            if not payloads.loads(verdict.output).get("auto"):
                grant = self.attempt.workflow.graph.specs[gate].options["grant"]
                if verdict.at + grant["seconds"] < self.attempt.host.ledger.db.now():
                    return "Error: the approval expired before the tool could run."
                self.records.append(grants.keep(verdict, grant))
        return Call(offer.spec.id, name, arguments)


def _answer(call: ToolCall, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
