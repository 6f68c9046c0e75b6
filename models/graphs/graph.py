"""The stored form of a workflow: all that is needed to plan a run, and none of its code."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import orjson

from ledgerflow.models.values.schemas import Schema

ROOT = ""
DEFAULT_QUEUE = "default"
BY_HAND = ("step", "action", "llm", "agent", "team", "job", "wait_for", "sleep")  # They can be skipped or supplied.


@dataclass(frozen=True)
class Ref:
    """Where one parameter's value comes from."""

    # "data" is the reader's own (a job's id, a tool's arguments); "owner" is the output that a compensation undoes.
    source: Literal["node", "input", "item", "failure", "data", "owner"]
    name: str  # The node, the input's field, or the guard that caught the failure.
    up: int = 0  # How many private scopes (items of an `each`) lie between the reader and the name.
    fields: tuple[str, ...] = ()  # The rest of a dotted path.
    optional: bool = False
    history: bool = False  # Every earlier round, not only the latest.
    earlier: bool = False  # The name comes later in the flow, so only a previous round can supply it.
    since: str | None = None  # Rounds from before this loop began do not count.
    decision: str | None = None  # Only an approval that ended this way counts.


@dataclass
class Spec:
    """One node or block of a graph."""

    id: str
    name: str
    kind: str
    parent: str | None = None
    next: str | None = None
    # A block's lists of children, by label: "do", "fallback", a case, a branch's number.
    lists: dict[str, list[str]] = field(default_factory=dict)
    # Helpers that get rows of their own, by role: "submit", "compensate", a tool.
    attached: dict[str, str] = field(default_factory=dict)
    # The parameters of each of its functions, by role: "run", "prepare", "when", "until", "poll".
    reads: dict[str, dict[str, Ref]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    attempts: int = 1
    backoff: float = 0.5
    timeout: float = 300
    queue: str = DEFAULT_QUEUE
    repeats: bool = False  # One scope can hold several rows of this name.
    doc: str = ""
    output: Schema = field(default_factory=dict)

    @property
    def takes_output_by_hand(self) -> bool:
        return self.kind in BY_HAND

    @property
    def unrepeatable(self) -> bool:
        return self.kind == "action" and not self.options.get("idempotent")


@dataclass
class Graph:
    workflow: str
    input: Schema
    specs: dict[str, Spec]

    @property
    def root(self) -> Spec:
        return self.specs[ROOT]

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:16]

    @cached_property
    def limit_keys(self) -> set[str]:
        """The input's fields that concurrency limits are counted by."""
        limits = (spec.options.get("limit_to") for spec in self.specs.values())
        return {limit["key"] for limit in limits if limit and limit["key"]}

    @cached_property
    def has_secrets(self) -> bool:
        return '"writeOnly"' in self.to_json()

    def within(self, ids: list[str]) -> Iterator[Spec]:
        """These nodes and those inside them that share their scope."""
        for spec in map(self.specs.__getitem__, ids):
            yield spec
            if spec.kind not in ("each", "workflow"):
                for children in spec.lists.values():
                    yield from self.within(children)

    def to_json(self) -> str:
        specs = {id: {name: getattr(spec, name) for name in Spec.__annotations__} for id, spec in self.specs.items()}
        return orjson.dumps({"workflow": self.workflow, "input": self.input, "specs": specs}).decode()

    @classmethod
    def from_json(cls, text: str, version: str) -> "Graph":
        data = orjson.loads(text)
        for spec in data["specs"].values():
            for refs in spec["reads"].values():
                for parameter, ref in refs.items():
                    refs[parameter] = Ref(**{**ref, "fields": tuple(ref["fields"])})
        graph = cls(data["workflow"], data["input"], {id: Spec(**spec) for id, spec in data["specs"].items()})
        graph.version = version  # A later release may add fields to `Spec`; stored versions must not move.
        return graph
