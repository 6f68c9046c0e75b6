"""An agent's turn. Its tool calls are rows with predictable paths, so the ledger says how far they have got."""

import contextlib
import json
from typing import Any

from ledgerflow.authoring.kinds.ai.tools import TRANSFER_PREFIX, AgentCode
from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.service import patiently
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries import model_calls
from ledgerflow.models.queries.model_calls import Ending, History, Message
from ledgerflow.models.values import payloads, redaction, schemas
from ledgerflow.orchestrator.engine import budgets
from ledgerflow.orchestrator.engine.outcomes import Call, Called, Failed, Outcome, Parked, Succeeded
from ledgerflow.worker.agents import grants, team
from ledgerflow.worker.agents.request import record_of
from ledgerflow.worker.agents.turn import Turn
from ledgerflow.worker.execution.ending import Ended

ToolCall = dict[str, str]
_BAD_ARGUMENTS = (InvalidInput, ValueError, RecursionError)


class AgentTurn(Turn):
    code: AgentCode
    handoff: dict[str, str] | None = None

    def take(self) -> Outcome:
        head = self.state.get("head") or self._conversation()
        earlier, turns = self.history(head), self.state.get("turns", 0)
        self._checked: dict[str, dict[str, str]] = earlier.last.get("checked", {})  # By the id of the call.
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
        reply = reply.with_new_ids([*earlier.messages, *new])
        request.note_reply(reply, reply.message)
        made = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        self._checked = {}
        identities = [self._identity(call) for call in made]
        request.note_reply(reply, reply.message, checked=self._checked)
        digest, before = payloads.digest(sorted(identities)), self.state.get("writes", {})
        writes = {one: before.get(one, False) for call, one in zip(made, identities, strict=True) if self._writes(call)}
        self._set(writes=writes, repeated=[one for one in writes if one in before])
        repeats = self.state.get("repeats", 0) + 1 if digest == self.state.get("latest") else 0
        count = self.state.get("calls", 0) + len(reply.tool_calls)
        self._set(turns=turns + 1, latest=digest, repeats=repeats, calls=count, failures=0)
        self._results(made, started=False)
        return Parked()  # No call needs a row, so the next turn can answer them all.

    def given_up(self, view: RunView, node: Node) -> None:
        """An operator's retry goes on from here, with new turns. Only a write that failed may be made again at once."""
        node.state["writes"] = {one: True for one, done in node.state.get("writes", {}).items() if done}
        for name in ("turns", "repeats", "latest", "throttled"):
            node.state.pop(name, None)

    def _set(self, **state: Any) -> None:
        self.state.update(state)
        self.records.append(lambda view, node: node.state.update(state))

    def _writes(self, call: ToolCall) -> bool:
        """Another agent may write too."""
        offer = self.code.tools.get(call["name"])
        return bool(offer and offer.spec and offer.spec.kind != "step")

    def _identity(self, call: ToolCall) -> str:
        """The same for calls that the tool could not tell apart, however the model spelt them."""
        arguments = call["arguments"]
        with contextlib.suppress(KeyError, *_BAD_ARGUMENTS):
            arguments = payloads.loads(self._arguments(call), reveal=True)
        return payloads.digest([call["name"], arguments])

    def _arguments(self, call: ToolCall) -> str:
        """Validated once, so that what a person approves is what the tool gets."""
        if (checked := self._checked.get(call["id"])) is None:
            try:
                checked = {"arguments": self._validated(call)}
            except _BAD_ARGUMENTS as error:
                checked = {"problem": str(error)}
            self._checked[call["id"]] = checked
        if "problem" in checked:
            raise InvalidInput(checked["problem"])
        return checked["arguments"]

    def _validated(self, call: ToolCall) -> str:
        codec, what = self.code.tools[call["name"]].arguments, "The call"
        data = schemas.respelled(json.loads(call["arguments"], parse_float=payloads.read_float), codec.schema, what)
        stored = codec.store(codec.admit(data, what), what)
        return codec.text(redaction.noting_copies(stored, self.attempt.secrets()), what)

    def _note_write(self, identity: str, spec: Spec, ending: Ending) -> None:
        """An idempotent write that failed may have landed, so the same call later on must carry the same key."""
        keys = {one: path for one, path in self.state.get("keys", {}).items() if one != identity}
        if ending.status == "succeeded":
            self._set(keys=keys, writes={**self.state.get("writes", {}), identity: True})
        elif spec.options.get("idempotent"):
            self._set(keys={**keys, identity: ending.state.get("key_of", ending.path)})

    def _keep_unsent(self, view: RunView, node: Node, new: list[Message]) -> None:
        if (head := node.state["head"]) == self.state["head"]:
            node.state["head"] = view.log(model_calls.NOTED, node, record_of(self.attempt, messages=new), after=head)

    def _tools(self) -> list[dict[str, Any]]:
        functions = (
            {"name": name, "description": offer.description, "parameters": offer.parameters}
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
        seen = set(self.state.get("repeated", ()))
        for call, name in zip(calls, names, strict=True):
            identity = self._identity(call) if self._writes(call) else None
            result = self._result(call, name, ended, identity, repeated=identity in seen)
            if identity:
                seen.add(identity)
            if isinstance(result, str):
                answers.append(_answer(call, result))
            elif self.attempt.workflow.graph.specs[result.spec].kind == "step":
                batch.append(result)
            else:
                raise Ended(Called(batch or [result]))
        if batch:
            raise Ended(Called(batch))
        return answers

    def _result(
        self, call: ToolCall, name: str, ended: dict[str, Ending], identity: str | None, *, repeated: bool
    ) -> str | Call:
        """What to tell the model, or the row that must run first. Only a write has an `identity`."""
        offer, path = self.code.tools.get(call["name"]), f"{self.node.path}.{name}"
        if offer is None:
            return f"Error: there is no such tool. Your tools are: {', '.join(self.code.tools)}."
        if offer.spec and (done := ended.get(path)):
            if done.error and done.error["code"] == budgets.EXHAUSTED and done.error.get("budget") != path:
                raise Ended(team.failed_by(done))
            if identity:
                self._note_write(identity, offer.spec, done)
            if grants.took_no_effect(offer.spec, done) and (unused := self._grant(offer.spec, ended, path)):
                self.records.append(grants.give_back(unused, path))
            if done.status != "succeeded":
                return f"Error: {done.error['message'] if done.error else 'the call was ' + done.status}"
            value = redaction.redact(payloads.loads(done.output), offer.spec.output)
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        try:
            arguments = self._arguments(call)
        except _BAD_ARGUMENTS as error:
            return f"Error: the arguments are not valid, so the tool did not run. {error}"
        if offer.spec is None:
            if self.handoff:
                return "Error: the work can be handed to only one agent."
            self.handoff = {"to": call["name"].removeprefix(TRANSFER_PREFIX), **payloads.loads(arguments)}
            return "Handed over."
        if repeated or self.state.get("repeats", 0) > 1:
            return "Error: you have just made this same call, so it did not run again. Use its result."
        if gate := offer.spec.attached.get("approval"):
            if (verdict := ended.get(f"{path}.approval")) is None:
                return Call(gate, f"{name}.approval", arguments)
            if verdict.status != "succeeded":
                return f"Error: not approved, so the tool did not run. {(verdict.error or {}).get('message', '')}"
            if (grant := self._grant(offer.spec, ended, path)) and grant["until"] < self.attempt.host.ledger.db.now():
                return "Error: the approval expired before the tool could run."
        first_try = self.state.get("keys", {}).get(identity)
        return Call(offer.spec.id, name, arguments, {"key_of": first_try} if first_try else {})

    def _grant(self, tool: Spec, ended: dict[str, Ending], path: str) -> grants.Grant | None:
        gate, verdict = tool.attached.get("approval"), ended.get(f"{path}.approval")
        specs = self.attempt.workflow.graph.specs
        return grants.given(verdict, specs[gate].options["grant"]) if gate and verdict else None


def _answer(call: ToolCall, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
