"""Requests to language models, and what they cost."""

from typing import Any, Literal, NotRequired

from ledgerflow.models.documents.base import Cause, Document, Time
from ledgerflow.models.ledger.state import Amounts

Message = dict[str, Any]
"""A chat message in the provider's own format, with `role` and `content`."""


class Spent(Document):
    """Use of models."""

    requests: int
    tokens: int
    cost: float
    """In the unit of the models' prices. A model with no price adds nothing."""


def spent(amounts: Amounts | None) -> Spent:
    """From the amounts in a row's state, which has none until a model is called."""
    used = amounts or {}
    return {"requests": int(used.get("requests", 0)), "tokens": int(used.get("tokens", 0)), "cost": used.get("cost", 0)}


class ToolCall(Document):
    """A model's request to use a tool."""

    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it."""


class ModelCall(Document):
    """One request to a model, with secrets scrubbed. While it is in flight, it has neither `text` nor `error`."""

    seq: int
    """The event that recorded the request."""
    at: Time
    attempt: int | None
    model: str
    messages: list[Message]
    """The messages that this request added to the conversation."""
    earlier_messages: int
    """How many more it sent before those: the node's earlier requests and their replies."""
    text: str | None
    tool_calls: list[ToolCall]
    raw: Any
    """The provider's reply."""
    error: Cause | None
    input_tokens: int | None
    output_tokens: int | None
    tokens: int | None
    cost: float | None
    seconds: float | None
    estimated: NotRequired[bool]
    """The provider did not count the tokens, so they were estimated."""
    finish_reason: NotRequired[str]
    problem: NotRequired[str]
    """Why the reply did not pass the node's checks."""


class ModelText(Document):
    """A piece of a reply that a model is still writing."""

    run_id: str
    path: str
    type: Literal["token", "section"]
    """A `section` is the whole text of a tag that has just closed."""
    text: str
    tag: NotRequired[str]
    """The name of a section's tag."""
