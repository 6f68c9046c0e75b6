"""The values that nodes receive, return and raise."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, Field

T = TypeVar("T")

ALL_ROUNDS = object()
History: TypeAlias = Annotated[list[T], ALL_ROUNDS]
"""A parameter of this type receives a node's output from every round so far, oldest first."""

Secret = Field(json_schema_extra={"writeOnly": True}, repr=False)
"""Marks a field as secret, as in `card: Annotated[str, Secret]`. pydantic's `SecretStr` needs no mark."""


# A model's docstring goes into the schemas of users' graphs, so changing it would change their versions.
class Approved(BaseModel, Generic[T]):
    """An approval's output. `value` is the subject, as edited. With `auto`, no person was needed."""

    value: T
    by: str | None = None
    """Who decided."""
    comment: str = ""
    """What they said."""
    auto: bool = False
    approvers: list[str] = []
    """Everyone who approved."""
    decision: Literal["approved"] = "approved"


class Rejected(BaseModel, Generic[T]):
    """What a handler, or a node that was sent back to, learns of a rejection or a timeout."""

    value: T
    """What was to be approved."""
    by: str | None = None
    """Who rejected it."""
    comment: str = ""
    """What they said."""
    decision: Literal["rejected", "timed_out"] = "rejected"


class Failure(BaseModel):
    """Why a node failed. `raw` is the model's reply, if there was one."""

    node: str
    """The name of the node that failed."""
    code: str
    """The reason code, for programs to branch on."""
    message: str
    """For people."""
    path: str = ""
    """That node's place in the run."""
    raw: str | None = None


class Ok(BaseModel, Generic[T]):
    """An item of an `each` with `on_error="collect"` that succeeded."""

    value: T
    """The item's output."""
    ok: Literal[True] = True


class Err(Failure):
    """An item of an `each` with `on_error="collect"` that failed."""

    ok: Literal[False] = False


class Fail(Exception):
    """Raise it to fail a node for good. It is never retried, and from an action it means that nothing happened.

    - `code`: a short word for programs to branch on. It becomes the run's `reason`.
    - `message`: for people.
    """

    def __init__(self, code: str, message: str = "") -> None:
        if not isinstance(code, str) or not re.fullmatch(r"[\w.:-]{1,64}", code):
            code, message = "failed", f"{code} {message}".strip()  # A sentence is a message, not a code.
        super().__init__(message or code)
        self.code, self.message = code, str(message or code)


class Cancelled(Exception):
    """Raise it from a node that stops because of `ctx.cancelled`, or from a job's `poll` if the job was cancelled."""


@dataclass(frozen=True)
class Done(Generic[T]):
    """Return it from `reconcile` if the action took effect. `value` becomes the action's output."""

    value: T


class NotDone:
    """Return it, or an instance, from `reconcile` if the action took no effect."""


class Unknown:
    """Return it, or an instance, from `reconcile` if the remote side cannot tell yet."""


Verdict: TypeAlias = Done[Any] | NotDone | Unknown | type[NotDone] | type[Unknown]
"""The return type of a `reconcile` function: `Done(output)`, `NotDone` or `Unknown`."""
