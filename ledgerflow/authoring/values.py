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


class Approved(BaseModel, Generic[T]):
    """An approval's output. `value` is the subject, as edited. With `auto`, no person was needed."""

    value: T
    by: str | None = None
    comment: str = ""
    auto: bool = False
    approvers: list[str] = []
    decision: Literal["approved"] = "approved"


class Rejected(BaseModel, Generic[T]):
    """What a handler, or a node that was sent back to, learns of a rejection or a timeout."""

    value: T
    by: str | None = None
    comment: str = ""
    decision: Literal["rejected", "timed_out"] = "rejected"


class Failure(BaseModel):
    """Why a node failed. `raw` is the model's reply, if there was one."""

    node: str
    code: str
    message: str
    path: str = ""
    raw: str | None = None


class Ok(BaseModel, Generic[T]):
    """An item of an `each` with `on_error="collect"` that succeeded."""

    value: T
    ok: Literal[True] = True


class Err(Failure):
    """An item of an `each` with `on_error="collect"` that failed."""

    ok: Literal[False] = False


class Fail(Exception):
    """A definite failure: it is never retried, and from an action it means that nothing happened."""

    def __init__(self, code: str, message: str = "") -> None:
        if not isinstance(code, str) or not re.fullmatch(r"[\w.:-]{1,64}", code):
            code, message = "failed", f"{code} {message}".strip()  # A sentence is a message, not a code.
        super().__init__(message or code)
        self.code, self.message = code, str(message or code)


class Cancelled(Exception):
    """From a job's `poll`: the remote side cancelled the job. From a node: it stopped because of `ctx.cancelled`."""


@dataclass(frozen=True)
class Done(Generic[T]):
    """From `reconcile`: the action took effect, and this is its output."""

    value: T


class NotDone:
    """From `reconcile`: the action took no effect. Return the class or an instance."""


class Unknown:
    """From `reconcile`: there is no telling yet. Return the class or an instance."""


Verdict: TypeAlias = Done[Any] | NotDone | Unknown | type[NotDone] | type[Unknown]
