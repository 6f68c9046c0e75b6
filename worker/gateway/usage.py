"""Tokens and what they cost."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ledgerflow.authoring.endpoints import Price


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    estimated: bool = False
    reported_cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def cost(self, price: Price | None) -> float | None:
        """At the given price, or else as the provider reported it; None when neither is known."""
        if price is None:
            return self.reported_cost
        return price.cost(self.input_tokens, self.output_tokens, self.cached_tokens)


def read_usage(body: Any) -> Usage | None:
    usage = body.get("usage") if isinstance(body, dict) else None
    if not isinstance(usage, dict):
        return None
    prompt = _count(usage, "prompt_tokens")
    # Gemini bills its thinking as output but counts it only in the total.
    output = max(_count(usage, "completion_tokens"), _count(usage, "total_tokens") - prompt)
    if not prompt + output:
        return None
    cached = min(prompt, _count(usage.get("prompt_tokens_details"), "cached_tokens"))
    cost = usage.get("cost")
    known = isinstance(cost, int | float) and 0 <= cost < math.inf
    return Usage(prompt, output, cached, reported_cost=cost if known else None)


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0
