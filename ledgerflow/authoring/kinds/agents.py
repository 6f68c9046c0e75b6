"""`@agent`, its tools, and teams of agents that hand work to each other."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from pydantic import ConfigDict, create_model

from ledgerflow.authoring import options
from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.building.functions import Codec, Function
from ledgerflow.authoring.building.names import Name, Visible
from ledgerflow.authoring.kinds import people
from ledgerflow.authoring.kinds.blocks import Block
from ledgerflow.authoring.kinds.llm import ModelCode, ModelOptions, ModelTask, llm
from ledgerflow.authoring.kinds.tasks import Task
from ledgerflow.authoring.options import Budget, Duration
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.values import redaction

P = ParamSpec("P")
R = TypeVar("R")
TRANSFER = "transfer_to_"


@dataclass(frozen=True)
class Tool:
    task: Task[..., Any]
    approval: bool | Element = False
    covers: Sequence[str] = ()
    valid_for: float = 3600


@dataclass(frozen=True)
class Offer:
    """A tool as one agent has it. With no `spec`, it hands the work to another member of the team."""

    description: str
    arguments: Codec
    spec: Spec | None = None

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """Without our additions to JSON Schema, which a provider may refuse."""
        return redaction.without_secret_defaults(self.arguments.adapter.json_schema(by_alias=False))


def tool(
    function: Task[..., Any],
    /,
    *,
    bind: Mapping[str, str] | None = None,
    approval: bool | Element = False,
    covers: Sequence[str] = (),
    valid_for: Duration = 3600,
    name: str | None = None,
    **settings: Any,
) -> Tool:
    """A step, action or agent as a tool. Bound parameters come from the workflow, and the model never sees them.

    `approval` is True or an `approval(...)`. It covers one execution with those arguments, within `valid_for`. If the
    action then takes no effect, the agent that asked or one in `covers` may still use it. Other options, such as
    `timeout`, are the function's own.
    """
    if not isinstance(function, Task):
        raise BuildError(f"{function!r} cannot be a tool. Decorate it with @step if it reads, or @action if it writes.")
    if not isinstance(approval, bool) and getattr(approval, "kind", None) != "approval":
        raise BuildError(f"approval= of tool {function.name!r} takes True or an approval(...).")
    if covers and not approval:
        raise BuildError(f"Tool {function.name!r} has covers= but would run unasked. Add approval=True.")
    covered = [covers] if isinstance(covers, str) else covers
    return Tool(function.using(name, bind, settings), approval, covered, options.seconds(valid_for, "valid_for"))


class Agent(ModelTask[P, R]):
    def build(self, builder: Builder, spec: Spec, extra: Visible | None = None) -> Any:
        output = super().build(builder, spec, extra)
        spec.options["max_turns"] = options.count(self.settings["max_turns"], f"max_turns of {spec.name!r}")
        if conversation := self.settings["conversation"]:
            if spec.name != self.name:
                raise BuildError(f"{self.name!r} is a tool or a team's member here, so it cannot have conversation=.")
            spec.options["conversation"] = conversation
        if not isinstance(self.settings["tools"], Iterable):
            raise BuildError(f"tools= of {spec.name!r} takes a list, even of one tool.")
        for one in self.settings["tools"]:
            given = one if isinstance(one, Tool) else tool(one)
            _offer(builder, spec, given.task.name, _attach_tool(builder, spec, self.name, given))
        return output


def _offer(builder: Builder, spec: Spec, name: str, offer: Offer) -> None:
    code = builder.code[spec.id]
    assert isinstance(code, ModelCode)
    if name in code.tools or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise BuildError(f"Rename the tool {name!r} of {spec.name!r}: it needs a name of its own, in ASCII letters.")
    code.tools[name] = offer


def _arguments(name: str, fields: Mapping[str, Any]) -> Codec:
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return Codec(create_model(name, __config__=config, **fields), f"A parameter of tool {name!r}")


def _call_to_approve(tool: str, agents: list[str], /, **arguments: Any) -> dict[str, Any]:
    return {"tool": tool, "arguments": arguments, "agents": agents}


def _attach_tool(builder: Builder, owner: Spec, agent_name: str, given: Tool) -> Offer:
    task = given.task
    function = Function.of(task.function, f"Tool {task.name!r}", task.namespace)
    signature = inspect.signature(task.function).parameters
    values = [one for one in function.parameters if not one.injected]
    fields = {one.name: (one.type, signature[one.name].default if one.optional else ...) for one in values}
    free = {name: field for name, field in fields.items() if name not in task.bind}
    # No workflow name has a colon, so a bound path can never resolve to what the model wrote.
    extra = {f"model:{name}": Name("data", name, type_) for name, (type_, _) in free.items()}
    task = task.using(None, {name: f"model:{name}" for name in free}, {})
    spec = builder.attach(owner, task.name, task)
    builder.set_output(spec, task.build(builder, spec, extra))
    arguments = _arguments(task.name, free)
    spec.options["arguments"] = arguments.schema
    if given.approval:
        asked = people.approval("approval") if given.approval is True else given.approval
        settings = asked.settings
        if any(settings[name] is not None for name in ("of", "on_reject", "on_timeout")):
            raise BuildError(f"The approval of tool {task.name!r} takes no of= or handler: the model gets the verdict.")
        gate = builder.attach(spec, "approval", asked.using(None, task.bind, {}))
        agents = sorted({agent_name, *given.covers})
        subject = Function(functools.partial(_call_to_approve, task.name, agents), values, passes_on=True)
        builder.function(gate, "prepare", subject, extra)
        if settings["when"] is not None:
            builder.function(gate, "when", settings["when"], extra)
        shown = _arguments(task.name, fields).type
        call = create_model("ToolCall", tool=(str, ...), arguments=(shown, ...), agents=(list[str], ...))
        people.set_subject(builder, gate, call)
        who = ("approvers", "timeout", "remind_every", "required", "description")
        people.set_audience(gate, **{name: settings[name] for name in who})
        # Another agent may have a different function under this tool's name.
        grant = {"agent": agent_name, "agents": agents, "function": getattr(task.function, "__name__", task.name)}
        gate.options.update(editable=False, grant={**grant, "seconds": given.valid_for})
        builder.set_output(gate, Any)
    return Offer(spec.doc, arguments, spec)


@overload
def agent(function: Callable[P, R], /) -> Agent[P, R]: ...
@overload
def agent(
    *,
    tools: Sequence[Tool | Task[..., Any]] = ...,
    max_turns: int = ...,
    conversation: str | None = ...,
    **settings: Unpack[ModelOptions],
) -> Callable[[Callable[P, R]], Agent[P, R]]: ...
def agent(
    function: Callable[..., Any] | None = None,
    /,
    *,
    tools: Sequence[Tool | Task[..., Any]] = (),
    max_turns: int = 5,
    conversation: str | None = None,
    **settings: Unpack[ModelOptions],
) -> Any:
    """A bounded tool loop, whose function returns the prompt. It also takes every option of `@llm`."""
    defaults = llm(lambda: "").using("@agent", None, {}).using(None, None, dict(settings)).settings
    make = functools.partial(Agent, "agent", **defaults, tools=tools, max_turns=max_turns, conversation=conversation)
    return make if function is None else make(function)


def team(
    name: str,
    *,
    agents: Sequence[Agent[..., Any]],
    start: str | Element | None = None,
    max_handoffs: int = 5,
    budget: Budget | None = None,
) -> Element:
    """Agents that hand the work to each other. Its output is that of the one that answers."""
    return Block("team", _team, name, agents=agents, start=start, max_handoffs=max_handoffs, budget=budget)


def _team(builder: Builder, spec: Spec, agents: Sequence[Any], start: Any, max_handoffs: int) -> Any:
    names = [member.name for member in agents if isinstance(member, Agent)] if isinstance(agents, Iterable) else []
    if not names or len(set(names)) != len(agents):
        raise BuildError(f"Team {spec.name!r} needs a list of @agent functions, each with a name of its own.")
    first = getattr(start, "name", start) or names[0]
    if first not in names:
        raise BuildError(f"start= of team {spec.name!r} must be one of {', '.join(names)}.")
    spec.options.update(start=first, max_handoffs=options.count(max_handoffs, "max_handoffs", 0))
    outputs = []
    for member in agents:
        own = builder.attach(spec, member.name, member)
        outputs.append(builder.set_output(own, member.build(builder, own)))
        for other in agents:
            if other is not member:
                about = f"Hand the work to {other.name}, with a brief. {inspect.getdoc(other.function) or ''}"
                _offer(builder, own, TRANSFER + other.name, Offer(about, _arguments("handoff", {"brief": (str, ...)})))
    return typecheck.union(outputs)
