"""What is asked of a model, and how it is spelled for an endpoint that lacks some features."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ledgerflow.authoring.endpoints import Model
from ledgerflow.worker.gateway.output import Output
from ledgerflow.worker.gateway.usage import Usage

ASSUMED_OUTPUT_TOKENS = 4096
# Chat templates add text of their own: a default system prompt, and an explanation of how to call tools.
_TEMPLATE_TOKENS = 128
_TOOL_TEMPLATE_TOKENS = 512

_UNSUPPORTED = re.compile(r"support|unknown|unrecognized|unexpected|not (allowed|permitted|enabled)|extra.forbidden")
_SYSTEM_ROLE = re.compile(r"""['"`]system['"`]|(system|developer) (role|message|instruction|prompt)""")
_SCHEMA = re.compile(r"response.?format|json.?schema|structured output")
_SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """`messages` and `tools` are in the chat-completions format. `label` names the caller to a scripted transport."""

    messages: Sequence[Mapping[str, Any]]
    model: Model | str | None = None
    _: KW_ONLY
    output: Output[Any] | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: str | Mapping[str, Any] | None = None
    temperature: float | None = 0
    max_tokens: int | None = None
    timeout: float | None = None
    label: str = ""

    def full_messages(self) -> list[Mapping[str, Any]]:
        """The messages with the output's instructions, which go in the system message: some models allow only one."""
        messages = list(self.messages)
        if self.output is None or not self.output.instructions:
            return messages
        if messages and messages[0]["role"] in _SYSTEM_ROLES:
            return [{**messages[0], "content": _join(messages[0]["content"], self.output.instructions)}, *messages[1:]]
        return [{"role": "system", "content": self.output.instructions}, *messages]


def estimate_usage(request: ModelRequest) -> Usage:
    """The most that a text request can use, given that a token is at least one byte.

    Only `max_tokens` bounds the output. Without it this assumes ASSUMED_OUTPUT_TOKENS, which a model can exceed.
    """
    response_format = request.output.response_format if request.output else None
    size = len(encode([request.full_messages(), list(request.tools), response_format]))
    template = _TOOL_TEMPLATE_TOKENS if request.tools else _TEMPLATE_TOKENS
    return Usage(size + template, request.max_tokens or ASSUMED_OUTPUT_TOKENS, estimated=True)


def encode(data: Any) -> bytes:
    # A lone surrogate goes as "?": servers reject it even when it is escaped.
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def build_body(request: ModelRequest, model: Model, lacks: Set[str], *, stream: bool) -> dict[str, Any]:
    messages = request.full_messages()
    body: dict[str, Any] = {"model": model.name, "messages": _as_user(messages) if "system" in lacks else messages}
    if request.temperature is not None and "temperature" not in lacks:
        body["temperature"] = request.temperature
    if request.max_tokens is not None:
        body["max_completion_tokens" if "max_tokens" in lacks else "max_tokens"] = request.max_tokens
    if request.tools:
        # No response_format here: on many servers it keeps the model from calling tools.
        body["tools"] = list(request.tools)
        if request.tool_choice is not None:
            body["tool_choice"] = request.tool_choice
    elif (
        request.output
        and (response_format := request.output.response_format)
        and lacks.isdisjoint(("response_format", _schema_feature(response_format)))
    ):
        body["response_format"] = response_format
    if stream:
        body["stream"] = True
        if "stream_options" not in lacks:
            body["stream_options"] = {"include_usage": True}
    return body


def rejected_feature(body: Mapping[str, Any], complaint: str) -> str | None:
    """The optional feature of `body` that the complaint is about. Each is dropped once, so retries end."""
    complaint = complaint.lower()
    unsupported = _UNSUPPORTED.search(complaint)
    if (
        "temperature" in body
        and "temperature" in complaint
        and (unsupported or not body["temperature"] or "only" in complaint)
    ):
        return "temperature"
    if "max_tokens" in body and ("max_completion_tokens" in complaint or "max_tokens" in complaint) and unsupported:
        # "Too large: this model supports at most..." is about the value, which the other name would not mend.
        return None if re.search(r"too large|at most", complaint) else "max_tokens"
    if "stream_options" in body and ("stream_options" in complaint or "include_usage" in complaint):
        return "stream_options"
    if "response_format" in body and _SCHEMA.search(complaint):
        return _schema_feature(body["response_format"]) if "invalid schema" in complaint else "response_format"
    if _SYSTEM_ROLE.search(complaint) and any(message["role"] in _SYSTEM_ROLES for message in body["messages"]):
        return "system"
    return None


def _schema_feature(response_format: Mapping[str, Any]) -> str:
    """One schema that a model cannot take must not cost the others their enforcement."""
    return f"schema {response_format['json_schema']['name']}"


def _as_user(messages: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Turn system messages into user text, merging neighbours, since such models also want the roles to alternate."""
    merged: list[Mapping[str, Any]] = []
    for message in messages:
        if message["role"] not in (*_SYSTEM_ROLES, "user"):
            merged.append(message)
        elif merged and merged[-1]["role"] == "user":
            merged[-1] = {"role": "user", "content": _join(merged[-1]["content"], message["content"])}
        else:
            merged.append({**message, "role": "user"})
    return merged


def _join(*contents: Any) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    return [part for each in contents for part in ([{"type": "text", "text": each}] if isinstance(each, str) else each)]
