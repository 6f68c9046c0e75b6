"""Why a run stands where it does, and the commands that move it on."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

Document = Any
MAX_ADVICE = 5
_MORE = {"requests": "requests=10", "tokens": "tokens=100000", "cost": "cost=1"}
_BY_HAND = ("step", "action", "llm", "agent", "team", "job", "wait_for", "sleep")


@dataclass(frozen=True)
class Advice:
    why: str
    commands: list[tuple[str, str]] = field(default_factory=list)  # Each with its purpose.


def of(state: Document, approvals: list[Document]) -> list[Advice]:
    if state["status"] == "failed":
        unsettled = [] if state["rollback"] else _failed_unsettled(state)[:MAX_ADVICE]
        return [_failure(state), *(_unknown(state["id"], node) for node in unsettled)]
    if state["status"] == "cancelled":
        return [Advice("The run was cancelled. What it had finished was not undone, unless it was rolled back.")]
    if state["reason"] == "no_compatible_worker":
        why = f"No live worker has version {state['version']} of {state['workflow']!r}. The run goes on when one does."
        return [
            Advice(why, [("ledgerflow worker", "with that code in LEDGERFLOW_APP"), ("ledgerflow doctor", "check")])
        ]
    if state["reason"] == "set_aside":
        others = {**state, "nodes": [node for node in state["nodes"] if node["path"] != state["error"]["path"]]}
        return [
            Advice(state["error"]["message"], [("ledgerflow set-aside retry", "try it now")]),
            *_first_waits(others, approvals),
        ]
    return _first_waits(state, approvals)


def _first_waits(state: Document, approvals: list[Document]) -> list[Advice]:
    advice = list(islice(_waits(state, approvals), MAX_ADVICE + 1))
    if len(advice) > MAX_ADVICE:
        advice[-1] = Advice("More nodes are waiting.", [("ledgerflow inbox", "all that needs a person")])
    return advice


def _command(verb: str, *arguments: str) -> str:
    return shlex.join(["ledgerflow", verb, *arguments])


def _control(verb: str, run_id: str, seen: Document, *arguments: str) -> str:
    """A command that is refused once `seen`, a node or the run's state, has changed."""
    return _command(verb, run_id, *([seen["path"]] if "path" in seen else []), "--shown", seen["shown"], *arguments)


def _failure(state: Document) -> Advice:
    id, error = state["id"], state["error"] or {}
    path, code = error.get("path"), state["reason"] or ""
    why = f"It stopped at {repr(path) if path else 'its start'} ({code}): {error.get('message', '')[:2000]}"
    if state["rollback"] == "done":
        return Advice(f"{why}\nIt was rolled back, so start a new run.")
    for block in state["nodes"]:
        if block["details"].get("rollback") == "done" and f"{path}/".startswith(f"{block['path']}/"):
            fork = (_control("fork", id, block), "run it again, in a new run")
            return Advice(f"{why}\n{block['path']!r} was rolled back, so it cannot be retried.", [fork])
    node: Document = next((node for node in state["nodes"] if node["path"] == path), {})
    kind = node.get("kind")
    if code.endswith("budget_exhausted"):
        named = re.search(r"\b(requests|tokens|cost)=", error.get("message", ""))
        amount = _MORE.get(named[1] if named else str(error.get("budget")), _MORE["tokens"])
        commands = [(_control("retry", id, state, "--add-budget", amount), "allow more, and go on")]
    else:
        purpose = "ask again" if kind in ("approval", "ask") else "run it again; all other results are kept"
        commands = [(_control("retry", id, state), purpose)]
    if path:
        commands.append((_command("show", id, "--node", path), "its inputs and attempts"))
        # A node that may have taken effect cannot be taken over, nor can the job that it submits.
        if kind in _BY_HAND and not any(path in (row["path"], row["parent"]) for row in _failed_unsettled(state)):
            commands.append((_control("supply", id, node, "--output", "FILE"), "give its output by hand"))
            commands.append((_control("skip", id, node), "go on without it"))
    return Advice(why, commands)


def _failed_unsettled(state: Document) -> list[Document]:
    return [node for node in state["nodes"] if node["status"] == "failed" and node["details"].get("unsettled")]


def _unknown(id: str, node: Document) -> Advice:
    idempotent, stopping = node["details"].get("unsettled"), node["details"].get("stopping")
    cause = f" ({node['error']['message'][:500]})" if node["error"] and node["status"] == "unknown" else ""
    then = "it is cancelled" if stopping else "its failure stands" if idempotent else "run it again"
    commands = [
        (_control("resolve", id, node, "--output", "FILE"), "it did, with this result"),
        (_control("resolve", id, node, "--not-happened"), f"it did not: {then}"),
    ]
    if idempotent and not stopping and node["status"] == "unknown":
        commands.append((_control("retry", id, node), "or try again, with the same idempotency key"))
    why = f"Nobody knows whether {node['path']!r} took effect{cause}. Look in the outside system, then:"
    return Advice(why, commands)


def _waits(state: Document, approvals: list[Document]) -> Iterator[Advice]:
    yield from map(_person, approvals)
    id = state["id"]
    for node in state["nodes"]:
        path, kind = node["path"], node["kind"]
        if node["status"] == "unknown" and node["details"].get("reconciling"):
            yield Advice(f"The outcome of {path!r} is unknown, and its reconcile function is finding out.")
        elif node["status"] == "unknown":
            yield _unknown(id, node)
        elif node["status"] == "waiting" and kind == "wait_for":
            send = (_control("signal", id, node, "--payload", "FILE"), "send it")
            yield Advice(f"It waits for the signal {node['name']!r}.", [send])
        elif node["status"] == "waiting" and kind == "job":
            commands = [
                (_control("request-cancel", id, node), "ask the remote side to cancel it"),
                (_control("stop-waiting", id, node), "give up on it; it may go on there"),
            ]
            yield Advice(f"It waits for the remote job {path!r}.", commands)
        elif node["status"] == "waiting" and kind == "sleep":
            yield Advice(f"It sleeps until {node['due_at']}.", [(_control("skip", id, node), "go on now")])
        elif node["status"] == "pending" and node["error"]:
            yield Advice(f"{path!r} will be tried again after: {node['error']['message'][:500]}")


def _person(approval: Document) -> Advice:
    id = approval["id"]
    who = " or ".join(approval["approvers"] or ["a person"])
    until = f", until {approval['deadline'][:16].replace('T', ' ')} UTC" if approval["deadline"] else ""
    votes = f" {len(approval['approved_by'])} of {approval['required']} approved." if approval["required"] > 1 else ""
    why = f"{approval['path']!r} waits for {who}{until}.{votes} {approval['description']}".rstrip()
    if approval["kind"] == "ask":
        answer = ("--text", "TEXT") if approval["schema"].get("type") == "string" else ("--value", "FILE")
        return Advice(why, [(_command("answer", id, *answer), "answer it")])
    edit = [(_command("approve", id, "--value", "FILE"), "as edited")] if approval["editable"] else []
    reject = (_command("reject", id, "--comment", "TEXT"), "say why")
    return Advice(why, [(_command("approve", id), "as it is"), *edit, reject])
