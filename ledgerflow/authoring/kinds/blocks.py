"""Blocks: the shapes of a flow chart."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, Literal

from typing_extensions import TypedDict

from ledgerflow.authoring import options
from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import ENDS, Builder, Element, Steps, check_name
from ledgerflow.authoring.building.functions import Codec, Function
from ledgerflow.authoring.building.names import Name, Visible
from ledgerflow.authoring.options import Budget
from ledgerflow.authoring.values import Err, Failure, Ok
from ledgerflow.common.errors import BuildError, suggest
from ledgerflow.models.graphs.graph import Graph, Spec

DEFAULT_CASE = "*"
WAITS = ("wait_for", "sleep", "approval", "ask", "job")


class Block(Element):
    """An element that is described by its settings and built by one function."""

    def __init__(self, kind: str, build: Callable[..., Any], name: str, /, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.kind, self._build = kind, build

    def build(self, builder: Builder, spec: Spec) -> Any:
        return self._build(builder, spec, **{name: value for name, value in self.settings.items() if name != "budget"})


def parallel(*branches: Steps, name: str = "", budget: Budget | None = None) -> Element:
    """Run branches side by side. Later nodes see all their outputs; its own is a dict by each branch's last name."""
    return Block("parallel", _parallel, name, branches=branches, budget=budget)


def _parallel(builder: Builder, spec: Spec, branches: tuple[Steps, ...]) -> Any:
    if not branches:
        raise BuildError("parallel() needs at least one branch.")
    scope = builder.scope
    before, around, outputs = scope.visible, scope.place.branches, {}
    after = dict(before)
    for lane, steps in enumerate(branches):
        scope.place = replace(scope.place, branches=(*around, (spec.id, lane)))
        visible, output = builder.branch(before, spec, str(lane), steps)
        for name in (visible.keys() & after.keys()) - before.keys():
            raise BuildError(
                f'Two parallel branches both have {name!r}. Rename one, as in use({name}, name="{name}_2").'
            )
        after.update(visible)
        outputs[builder.specs[spec.lists[str(lane)][-1]].name] = output
    scope.visible, scope.place = after, replace(scope.place, branches=around)
    return ENDS if ENDS in outputs.values() else TypedDict(spec.name, outputs)  # type: ignore[operator]


def each(
    name: str,
    *,
    over: str | Callable[..., Any],
    item: str = "item",
    do: Steps,
    limit: int = 16,
    on_error: Literal["fail", "collect"] = "fail",
    max_failures: int | None = None,
    budget: Budget | None = None,
) -> Element:
    """Run `do` once for each item, `limit` at a time. The output is a list in the order of the input."""
    failures = {"on_error": on_error, "max_failures": max_failures}
    return Block("each", _each, name, over=over, item=item, do=do, limit=limit, budget=budget, **failures)


def _each(
    builder: Builder, spec: Spec, over: Any, item: str, do: Steps, limit: int, on_error: str, max_failures: int | None
) -> Any:
    if on_error not in ("fail", "collect"):
        raise BuildError(f"on_error of {spec.name!r} is 'fail' or 'collect', not {on_error!r}.")
    if max_failures is not None:
        options.count(max_failures, f"max_failures of {spec.name!r}", least=0)
    check_name(item)
    limit = options.count(limit, f"The limit of {spec.name!r}")
    spec.options.update(limit=limit, on_error=on_error, max_failures=max_failures, item=item)
    given = builder.value(spec, "prepare", over, passes_on=True)
    if (item_type := typecheck.item_type(given)) is None:
        raise BuildError(f"{spec.name!r} runs over {over!r}, which is {typecheck.describe(given)}. Give it a list.")
    builder.code[spec.id].data = Codec(list[item_type], f"The items of {spec.name!r}")  # type: ignore[valid-type]
    spec.options["items"] = builder.code[spec.id].data.schema
    with builder.private(spec, {item: Name("item", item, item_type)}, sees_outside=True):
        output = builder.sequence(spec, "do", do)
    output = Any if output is ENDS else output
    return list[Ok[output] | Err] if on_error == "collect" else list[output]  # type: ignore[valid-type]


def route(
    name: str,
    *,
    on: str | Callable[..., Any],
    cases: Mapping[Any, Steps],
    default: Steps | None = None,
    budget: Budget | None = None,
) -> Element:
    """Run the one branch that `on` chooses. `default` is required unless the cases cover all that `on` can give."""
    return Block("route", _route, name, on=on, cases=cases, default=default, budget=budget)


def case_label(value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    return str(value).lower() if isinstance(value, bool) else str(value)


def _labelled(spec: Spec, cases: Mapping[Any, Steps]) -> dict[str, Steps]:
    if not isinstance(cases, Mapping):
        raise BuildError(f'cases= of {spec.name!r} is a dict of lists of steps, as in cases={{"paid": [...]}}.')
    return {case_label(value): steps for value, steps in cases.items()}


def _route(builder: Builder, spec: Spec, on: Any, cases: Mapping[Any, Steps], default: Steps | None) -> Any:
    lists = _labelled(spec, cases)
    if not lists or len(lists) < len(cases) or DEFAULT_CASE in lists:
        raise BuildError(f"{spec.name!r} needs distinct cases, at least one. For all other values, use default=.")
    values = typecheck.choices(builder.value(spec, "prepare", on))
    possible = None if values is None else [case_label(value) for value in values]
    for label in lists:
        if possible is not None and label not in possible:
            raise BuildError(
                f"{spec.name!r} has a case {label!r} that never occurs. {suggest(label, possible, 'cases')}"
            )
    if default is not None:
        lists[DEFAULT_CASE] = default
    elif possible is None and not _cover_their_type(cases):
        raise BuildError(f"{spec.name!r} needs default=[...], unless `on` returns a Literal, an Enum or a bool.")
    elif missing := [label for label in possible or () if label not in lists]:
        raise BuildError(
            f"{spec.name!r} has no case for {', '.join(map(repr, missing))}. Add it, or add default=[...]."
        )
    return _exclusive(builder, spec, lists, may_be_empty=True)


def _cover_their_type(cases: Mapping[Any, Steps]) -> bool:
    """For an `on` with no annotation: whether the cases are both bools, or all members of an Enum."""
    values = typecheck.choices(type(next(iter(cases))))
    return values is not None and len(values) > 1 and all(value in cases for value in values)


def _exclusive(builder: Builder, spec: Spec, lists: Mapping[str, Steps], **how: Any) -> Any:
    before = builder.scope.visible
    return builder.rejoin(before, [builder.branch(before, spec, label, steps, **how) for label, steps in lists.items()])


def first(name: str, *, cases: Mapping[str, Steps], budget: Budget | None = None) -> Element:
    """Each case starts with a wait. The one whose wait ends first goes on, and the other waits are cancelled."""
    return Block("first", _first, name, cases=cases, budget=budget)


def _first(builder: Builder, spec: Spec, cases: Mapping[str, Steps]) -> Any:
    if len(lists := _labelled(spec, cases)) < 2:
        raise BuildError(f"{spec.name!r} needs at least two cases.")
    output = _exclusive(builder, spec, lists)
    heads = [builder.specs[ids[0]] for ids in spec.lists.values()]
    inside = Graph(builder.workflow, {}, builder.specs).within([spec.id])
    names = [other.name for other in inside]
    for head in heads:
        if head.kind not in WAITS:
            raise BuildError(
                f"Each case of {spec.name!r} must start with one of {', '.join(WAITS)}, unlike {head.name!r}."
            )
        if names.count(head.name) > 1:
            raise BuildError(f"The waits of {spec.name!r} all run at once, so {head.name!r} needs a name of its own.")
    return output


def loop(
    name: str, *, do: Steps, until: str | Callable[..., Any], max_rounds: int = 3, budget: Budget | None = None
) -> Element:
    """Repeat `do` until `until` holds. After `max_rounds` it fails with `attempt_limit`."""
    return Block("loop", _loop, name, do=do, until=until, max_rounds=max_rounds, budget=budget)


def _loop(builder: Builder, spec: Spec, do: Steps, until: Any, max_rounds: int) -> Any:
    spec.options["max_rounds"] = options.count(max_rounds, f"max_rounds of {spec.name!r}")
    scope = builder.scope
    place = scope.place
    scope.place = replace(place, loops=(*place.loops, spec.name))
    builder.repeating += 1
    output = builder.sequence(spec, "do", do)
    builder.repeating -= 1
    last = scope.visible[builder.specs[spec.lists["do"][-1]].name]
    own = Name("node", spec.name, Any if output is ENDS else output, place)
    own = replace(own, rounds_of=last.target, round_subject=last.subject)
    # To `until`, the loop's name stands for the output of the round that it judges.
    builder.value(spec, "until", until, {spec.name: replace(own, target=last.target, certain=last.certain)})
    scope.place = replace(scope.place, loops=place.loops)
    scope.visible = {**scope.visible, spec.name: own}
    return output


def guard(
    name: str, *, do: Steps, fallback: Steps | None = None, always: Steps | None = None, budget: Budget | None = None
) -> Element:
    """If `do` fails, run `fallback`, which can receive `failure`; an empty one just goes on. `always` runs last."""
    return Block("guard", _guard, name, do=do, fallback=fallback, always=always, budget=budget)


def _guard(builder: Builder, spec: Spec, do: Steps, fallback: Steps | None, always: Steps | None) -> Any:
    if fallback is None and not always:
        raise BuildError(
            f"{spec.name!r} needs fallback=[...] or always=[...]. To go on after a failure, use fallback=[]."
        )
    scope, failure = builder.scope, Name("failure", spec.name, Failure)
    before = scope.visible

    def without_failure(visible: Visible) -> Visible:
        return {name: known for name, known in visible.items() if known.source != "failure"} | before

    def perhaps(visible: Visible) -> Visible:
        return {name: replace(known, certain=False, shareable=True) for name, known in visible.items()} | before

    builder.repeating += 1
    branches = [builder.branch(before, spec, "do", do)]
    if fallback is not None:
        seen = perhaps(branches[0][0]) | {"failure": failure}
        visible, output = builder.branch(seen, spec, "fallback", fallback, may_be_empty=True)
        branches.append((without_failure(visible), output))
    output = builder.rejoin(before, branches)
    after = {name: replace(known, shareable=False) for name, known in scope.visible.items()} | before
    if always:
        seen = {name: replace(known, certain=False, since=spec.name) for name, known in after.items()} | before
        exits = len(builder.exits)
        visible, _ = builder.branch(seen | {"failure": replace(failure, certain=False)}, spec, "always", always)
        if len(builder.exits) > exits:
            raise BuildError(f"always= of {spec.name!r} is clean-up, so it cannot finish. Put finish after the guard.")
        after = without_failure(visible) | after
    builder.repeating -= 1
    scope.visible = after
    return output


def finish(name: str, output: Any = None) -> Element:
    """End the workflow early. `output` is a function, the dotted path of an earlier value, or a constant."""
    return Block("finish", _finish, name, output=output)


def _finish(builder: Builder, spec: Spec, output: Any) -> Any:
    visible = [name for scope in builder.scope.chain() for name in scope.visible]
    head = output.partition(".")[0] if isinstance(output, str) else None
    if callable(output) or isinstance(output, Element) or head in visible:
        type_ = builder.value(spec, "run", output, passes_on=True)
    elif head and difflib.get_close_matches(head, visible, cutoff=0.88):
        hint = f"{suggest(head, visible)} For this text itself, pass output=lambda: {output!r}."
        raise BuildError(f"{spec.name!r} gives {output!r}, which is nearly the name of an earlier value. {hint}")
    else:
        type_ = type(output)
        builder.function(spec, "run", Function(lambda: output, []))
    builder.exits.append(type_)
    builder.code[spec.id].data = Codec(type_, f"The output of {spec.name!r}")
    return ENDS
