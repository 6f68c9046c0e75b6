"""Assembling a stream's chunks into the body that the same request would have had without streaming."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from ledgerflow.worker.gateway.errors import provider_error
from ledgerflow.worker.gateway.reply import content_text, malformed

_TEXT_FIELDS = ("refusal", "reasoning", "reasoning_content")


class StreamAssembler:
    def __init__(self) -> None:
        self._envelope: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {"role": "assistant"}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}

    @property
    def finished(self) -> bool:
        return "finish_reason" in self._choice

    def add(self, chunk: Any) -> str:
        """Take one chunk, and return the content that it adds."""
        if not isinstance(chunk, dict) or chunk.get("error"):
            raise provider_error(200, chunk)
        self._envelope.update(_filled(chunk))
        try:
            return self._add_choice(chunk["choices"][0]) if chunk.get("choices") else ""
        except (AttributeError, LookupError, TypeError) as error:
            raise malformed(error) from None

    def body(self) -> dict[str, Any]:
        message = self._message | {name: "".join(parts) for name, parts in self._texts.items()}
        if self._calls:
            message["tool_calls"] = [
                call | {"function": call["function"] | {"arguments": "".join(call["function"]["arguments"])}}
                for call in self._calls
            ]
        choices = [self._choice | {"message": message}] if self._choice or len(message) > 1 else []
        return self._envelope | {"object": "chat.completion", "choices": choices}

    def _add_choice(self, choice: dict[str, Any]) -> str:
        choice = _filled(choice)
        delta = _filled(choice.pop("delta", {}))
        self._choice.update(choice)
        text, thought = content_text(delta.pop("content", None))
        for name, piece in (("content", text), ("reasoning", thought), *((n, delta.pop(n, "")) for n in _TEXT_FIELDS)):
            if piece:
                self._texts[name].append(str(piece))
        for fragment in delta.pop("tool_calls", ()):
            self._add_call(_filled(fragment))
        for detail in delta.pop("reasoning_details", ()):
            self._add_detail(detail)
        self._message.update(delta)
        return text

    def _add_call(self, fragment: dict[str, Any]) -> None:
        index, function = fragment.pop("index", None), _filled(fragment.pop("function", {}))
        call = self._call_at.get(index)
        # Gemini gives all calls one index, or none, and at times no id: there, a name starts the next call.
        repeats_id = call is not None and "id" in fragment and fragment["id"] == call.get("id")
        if call is None or ("name" in function and "name" in call["function"] and not repeats_id):
            call = self._call_at[index] = {"function": {"arguments": []}}
            self._calls.append(call)
        arguments = function.pop("arguments", "")
        call["function"]["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        call["function"].update(function)
        call.update(fragment)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """A signature covers a whole block of reasoning, so the block's pieces must be joined again."""
        details = self._message.setdefault("reasoning_details", [])
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and details and all(details[-1].get(name) == detail.get(name) for name in ("type", "index")):
            details[-1] |= _filled(detail) | {field: (details[-1].get(field) or "") + (detail.get(field) or "")}
        else:
            details.append(detail)


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value != ""}
