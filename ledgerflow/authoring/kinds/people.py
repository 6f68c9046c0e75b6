"""Nodes that wait for a person."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building.builder import Builder, Element, Steps
from ledgerflow.authoring.building.functions import Codec, Function, Parameter
from ledgerflow.authoring.building.names import Name
from ledgerflow.authoring.kinds.blocks import Block
from ledgerflow.authoring.options import Duration
from ledgerflow.authoring.values import Approved
from ledgerflow.common.errors import BuildError, suggest
from ledgerflow.models.graphs.graph import Spec

Approvers = str | Sequence[str] | None


@dataclass(frozen=True)
class BackTo:
    node: str
    max_rounds: int


@dataclass(frozen=True)
class Escalate:
    approvers: Approvers
    timeout: Duration | None
    then: "Steps | BackTo | None"


def back_to(node: str | Element, max_rounds: int = 3) -> BackTo:
    """Send the work back to an earlier node of the same list. After `max_rounds` it fails with `attempt_limit`."""
    return BackTo(node if isinstance(node, str) else node.name, options.count(max_rounds, "max_rounds of back_to"))


def escalate(approvers: Approvers, *, timeout: Duration | None = None, then: Steps | BackTo | None = None) -> Escalate:
    """On a timeout, hand the decision to these people. If their `timeout` passes too, `then` handles that."""
    return Escalate(approvers, timeout, then)


def approval(
    name: str,
    *,
    of: str | Callable[..., Any] | None = None,
    when: str | Callable[..., Any] | None = None,
    approvers: Approvers = None,
    required: int = 1,
    timeout: Duration | None = None,
    remind_every: Duration | None = None,
    on_timeout: Steps | BackTo | Escalate | None = None,
    on_reject: Steps | BackTo | None = None,
    description: str = "",
) -> Element:
    """A person's decision on `of`, which is by default the previous node's output.

    A rejection or a timeout fails the run, unless it has a handler. A handler's steps replace the rest of the list.
    """
    who = {"approvers": approvers, "required": required, "timeout": timeout, "remind_every": remind_every}
    handlers = {"on_timeout": on_timeout, "on_reject": on_reject}
    return Block("approval", _approval, name, of=of, when=when, description=description, **who, **handlers)


def _approval(builder: Builder, spec: Spec, of: Any, when: Any, on_timeout: Any, on_reject: Any, **who: Any) -> Any:
    if of is None:
        if not builder.siblings:
            raise BuildError(f"{spec.name!r} needs of=, the name of what is to be approved.")
        previous = builder.siblings[-1]
        of = f"{previous.name}.value" if previous.kind == "approval" else previous.name
    subject = builder.value(spec, "prepare", of, passes_on=True)
    if when is not None:
        builder.value(spec, "when", when)
    set_subject(builder, spec, subject)
    verify_later(spec, subject)
    set_audience(spec, **who)
    if on_timeout is not None and who["timeout"] is None:
        raise BuildError(f"{spec.name!r} has on_timeout= but no timeout=. Add one.")
    if isinstance(on_timeout, Escalate):
        timeout = options.optional_seconds(on_timeout.timeout, "The timeout of escalate")
        spec.options["escalate"] = {"approvers": _people(spec, on_timeout.approvers), "timeout": timeout}
        on_timeout = on_timeout.then
    scope, output = builder.scope, Approved[subject]  # type: ignore[valid-type]
    before, own = scope.visible, Name("node", spec.name, output, scope.place, subject=subject, decision="approved")
    handlers = {"on_reject": on_reject, "on_timeout": on_timeout}
    for label, handler in handlers.items():
        if isinstance(handler, BackTo):
            _send_back(builder, spec, label, handler)
    for label, handler in handlers.items():
        if handler is not None and not isinstance(handler, BackTo):
            seen = {**before, spec.name: replace(own, decision="rejected")}
            builder.repeating += spec.repeats
            visible, result = builder.branch(seen, spec, label, handler, may_be_empty=True, parent=spec.parent)
            builder.repeating -= spec.repeats
            builder.detours.append((visible, result if spec.lists[label] else Any))
    scope.visible = {**before, spec.name: own}
    return output


def _send_back(builder: Builder, spec: Spec, label: str, back: BackTo) -> None:
    earlier = {sibling.name: sibling for sibling in builder.siblings}
    if back.node not in earlier:
        hint = suggest(back.node, earlier)
        raise BuildError(
            f"back_to of {spec.name!r} needs an earlier node of the same list, unlike {back.node!r}. {hint}"
        )
    target, ids, scope = earlier[back.node], list(builder.specs), builder.scope
    listed, once = {sibling.id for sibling in builder.siblings}, False
    for repeated in (builder.specs[id] for id in ids[ids.index(target.id) :]):
        if repeated.kind in ("action", "job") and not (once and repeated.id not in listed):
            raise BuildError(
                f"back_to({back.node!r}) would run the action {repeated.name!r} again. "
                f"Move the action after {spec.name!r}, or go back to a later node."
            )
        if repeated.id in listed:
            once = repeated.kind == "approval"  # Its handlers come next, and they end the list.
        repeated.repeats = repeated.repeats or "/" not in repeated.id.removeprefix(scope.prefix)
    spec.options[label] = {"spec": target.id, "max_rounds": back.max_rounds}
    scope.spans.append((scope.declared[back.node].place.position, scope.place.position))


def ask(
    name: str,
    *,
    output: Any = str,
    show: str | Sequence[str] | Callable[..., Any] | None = None,
    approvers: Approvers = None,
    timeout: Duration | None = None,
    remind_every: Duration | None = None,
    description: str = "",
) -> Element:
    """A person's answer, of type `output`. They are shown the values that `show` names, or what it returns."""
    who = {"approvers": approvers, "timeout": timeout, "remind_every": remind_every, "description": description}
    return Block("ask", _ask, name, output=output, show=show, **who)


def _ask(builder: Builder, spec: Spec, output: Any, show: Any, **who: Any) -> Any:
    if isinstance(show, list | tuple):
        parameters = [Parameter(path, path=path) for path in show]
        builder.function(spec, "prepare", Function(dict, parameters, passes_on=True))
        set_subject(builder, spec, Any)
        fields = {one.name: one.codec.schema for one in parameters if hasattr(one, "codec")}
        definitions = {name: part for schema in fields.values() for name, part in schema.get("$defs", {}).items()}
        spec.options["subject"] = {"type": "object", "properties": fields, "$defs": definitions}
    else:
        set_subject(builder, spec, builder.value(spec, "prepare", show or (lambda: None), passes_on=True))
    set_audience(spec, **who)
    verify_later(spec, output)
    return output


def verify_later(spec: Spec, type_: Any) -> None:
    """Callers check a value against its schema alone. If the type asks for more, a worker has to look too."""
    if Codec(type_, f"The value of {spec.name!r}").needs_worker:
        spec.options["verify"] = True


def set_subject(builder: Builder, spec: Spec, type_: Any) -> None:
    codec = builder.code[spec.id].data = Codec(type_, f"The subject of {spec.name!r}")
    spec.options["subject"] = codec.schema


def set_audience(
    spec: Spec,
    approvers: Approvers = None,
    timeout: Duration | None = None,
    remind_every: Duration | None = None,
    required: int = 1,
    description: str = "",
) -> None:
    spec.doc = description
    spec.options.update(
        approvers=_people(spec, approvers),
        required=options.count(required, f"required= of {spec.name!r}"),
        timeout=options.optional_seconds(timeout, f"The timeout of {spec.name!r}"),
        remind_every=options.optional_seconds(remind_every, f"remind_every of {spec.name!r}"),
    )


def _people(spec: Spec, approvers: Approvers) -> list[str] | None:
    if approvers is None:
        return None
    people = [approvers] if isinstance(approvers, str) else sorted(approvers) if isinstance(approvers, Iterable) else []
    if not people or not all(isinstance(person, str) and person for person in people):
        raise BuildError(f"approvers= of {spec.name!r} takes names of people or groups. Leave it out to allow anyone.")
    return people
