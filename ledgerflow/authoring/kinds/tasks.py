"""Nodes that are a user's function: `@step` and `@action`."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, overload

from ledgerflow.authoring import options
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.building.functions import Function
from ledgerflow.authoring.building.names import Name, Visible
from ledgerflow.authoring.options import Duration, Limit, Retry
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import DEFAULT_QUEUE, Spec

P = ParamSpec("P")
R = TypeVar("R")
E = TypeVar("E", bound=Element)

DEFAULT_RETRY = Retry()
DEFAULT_TIMEOUT = 300


class Task(Element, Generic[P, R]):
    """A node made from a function. Calling it calls the function, with no engine."""

    def __init__(self, kind: str, function: Callable[P, R], /, **settings: Any) -> None:
        if isinstance(function, Element) or not callable(function):
            raise BuildError(f"@{kind} takes a plain function, not {function!r}. Options go by keyword.")
        functools.update_wrapper(self, function, updated=())
        super().__init__(getattr(function, "__name__", kind), **settings)
        self.kind, self.function = kind, function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def build(self, builder: Builder, spec: Spec, extra: Visible | None = None) -> Any:
        """`extra` holds names that only this node sees, such as a tool's arguments."""
        settings = self.settings
        self.configure(builder, spec)
        output = builder.function(spec, "run", self.function, extra).returns
        if self.kind == "action":
            for flag in ("idempotent", "harmless"):
                if not isinstance(settings[flag], bool):  # "false" must not allow a second charge.
                    raise BuildError(f"{flag}= of {spec.name!r} is True or False, not {settings[flag]!r}.")
            spec.options["idempotent"] = settings["idempotent"] or settings["harmless"]
            if settings["harmless"] and settings["reconcile"]:
                raise BuildError(f"{spec.name!r} is harmless, so its reconcile= is never asked. Remove one of them.")
            if settings["harmless"]:
                spec.options["harmless"] = True
            if settings["reconcile"]:
                builder.function(spec, "reconcile", settings["reconcile"], extra)
            if settings["compensate"]:
                own = Name("owner", "", output)
                names = {**(extra or {}), self.name: own, getattr(self.function, "__name__", ""): own}
                attach_action(builder, spec, "compensate", settings["compensate"], names)
        return output

    def configure(self, builder: Builder, spec: Spec) -> None:
        """Apply the options that all function nodes share."""
        settings, retry = self.settings, self.settings["retry"]
        if not isinstance(retry, Retry):
            raise BuildError(f"retry= of {spec.name!r} takes a Retry, such as Retry(attempts=3).")
        spec.attempts, spec.backoff = retry.attempts, options.seconds(retry.backoff, "backoff", zero=True)
        place(spec, settings["timeout"], settings["queue"])
        spec.doc = inspect.getdoc(self.function) or ""
        builder.limit(spec, settings["limit"])
        if check := settings.get("check"):
            try:
                with contextlib.suppress(ValueError):  # Built-ins such as `bool` have no signature.
                    inspect.signature(check).bind(None)
            except TypeError:
                raise BuildError(f"check= of {spec.name!r} must be a function of one argument, the output.") from None
            builder.code[spec.id].functions["check"] = Function(check, [], is_async=inspect.iscoroutinefunction(check))
            spec.options["checked"] = True


def place(spec: Spec, timeout: Duration, queue: str) -> None:
    spec.timeout, spec.queue = options.seconds(timeout, f"The timeout of {spec.name!r}"), queue
    if not isinstance(queue, str) or not re.fullmatch(r"[\w-]{1,64}", queue):
        raise BuildError(f"The queue of {spec.name!r} takes letters, digits, '_' and '-', unlike {queue!r}.")


def attach_action(builder: Builder, owner: Spec, role: str, function: Callable[..., Any], extra: Visible) -> Any:
    """A helper that writes to the outside. A plain function counts as a non-idempotent action on its owner's queue."""
    source = builder.code[owner.id].element
    if isinstance(function, Task):
        task = function.using(None, None, {})
    else:
        task = action(timeout=owner.timeout, queue=owner.queue)(function)
        task.namespace = source.namespace
    if task.kind != "action":
        raise BuildError(f"{role}= of {owner.name!r} writes to the outside. Give it a plain function or an @action.")
    takes = inspect.signature(task.function).parameters.keys() - task.bind.keys()
    inherited = {name: path for name, path in source.bind.items() if name in takes}
    task.bind = {**inherited, **task.bind}
    builder.claim_bindings(owner, inherited)
    spec = builder.attach(owner, role, task)
    return builder.set_output(spec, task.build(builder, spec, extra))


@overload
def step(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def step(
    *,
    retry: Retry = ...,
    timeout: Duration = ...,
    check: Callable[[Any], object] | None = ...,
    queue: str = ...,
    limit: int | Limit | None = ...,
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    retry: Retry = DEFAULT_RETRY,
    timeout: Duration = DEFAULT_TIMEOUT,
    check: Callable[[Any], object] | None = None,
    queue: str = DEFAULT_QUEUE,
    limit: int | Limit | None = None,
) -> Any:
    """A read or pure code. It runs again if it raises, times out, fails its `check` or loses its worker."""
    make = functools.partial(Task, "step", retry=retry, timeout=timeout, check=check, queue=queue, limit=limit)
    return make if function is None else make(function)


@overload
def action(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def action(
    *,
    idempotent: bool = ...,
    harmless: bool = ...,
    reconcile: Callable[..., Any] | None = ...,
    compensate: Callable[..., Any] | None = ...,
    retry: Retry = ...,
    timeout: Duration = ...,
    queue: str = ...,
    limit: int | Limit | None = ...,
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def action(
    function: Callable[..., Any] | None = None,
    /,
    *,
    idempotent: bool = False,
    harmless: bool = False,
    reconcile: Callable[..., Any] | None = None,
    compensate: Callable[..., Any] | None = None,
    retry: Retry = DEFAULT_RETRY,
    timeout: Duration = DEFAULT_TIMEOUT,
    queue: str = DEFAULT_QUEUE,
    limit: int | Limit | None = None,
) -> Any:
    """A write to the outside. Unless it is `idempotent`, an unclear outcome is never retried on a guess.

    Nothing goes on as if an unclear attempt had not happened, unless the action is `harmless`: like a notification, it
    may be repeated, and nobody needs to know whether an attempt that failed got through.
    """
    safety: dict[str, Any] = {
        "idempotent": idempotent,
        "harmless": harmless,
        "reconcile": reconcile,
        "compensate": compensate,
    }
    make = functools.partial(Task, "action", retry=retry, timeout=timeout, queue=queue, limit=limit, **safety)
    return make if function is None else make(function)


def use(element: E, /, *, name: str | None = None, bind: Mapping[str, str] | None = None, **settings: Any) -> E:
    """Reuse a node, block or workflow under another name, with other options, or with parameters bound to paths."""
    if not isinstance(element, Element):
        raise BuildError(f"use() takes a node or a workflow, not {element!r}. Decorate a function with @step first.")
    return element.using(name, bind, settings)
