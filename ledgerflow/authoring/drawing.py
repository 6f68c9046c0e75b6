"""Pictures of a stored graph: a Mermaid flow chart, and a tree of text."""

import re
from collections.abc import Iterator

from ledgerflow.models.graphs.graph import Graph, Spec

Exits = list[tuple[str, str]]  # The loose ends of what is drawn so far, each with the label of the arrow out of it.

_SHAPES = {
    "action": "[[%s]]",
    "llm": "(%s)",
    "agent": "(%s)",
    "team": "(%s)",
    "job": "[[%s]]",
    "approval": "{{%s}}",
    "ask": "{{%s}}",
    "route": "{%s}",
    "first": "{%s}",
    "wait_for": "[/%s/]",
    "sleep": "[/%s/]",
    "finish": "([%s])",
}
_BOXES = ("parallel", "each", "loop", "guard", "workflow")
_HANDLERS = {"on_reject": "rejected", "on_timeout": "timed out"}


def _label(spec: Spec, label: str) -> str:
    if spec.kind == "parallel":
        return f"branch {int(label) + 1}"
    return _HANDLERS.get(label, label) if spec.kind == "approval" else "default" if label == "*" else label


def _back_to(graph: Graph, spec: Spec) -> Iterator[tuple[str, Spec]]:
    for handler, label in _HANDLERS.items():
        if back := spec.options.get(handler):
            yield label, graph.specs[back["spec"]]


def _facts(spec: Spec) -> str:
    options, facts = spec.options, [spec.kind]
    if spec.kind == "each":
        facts = [f"each {options['item']}", f"{options['limit']} at a time"]
    facts += [f"up to {options[f'max_{unit}']} {unit}" for unit in ("rounds", "turns") if options.get(f"max_{unit}")]
    facts += [flag for flag in ("idempotent", "checked") if options.get(flag)]
    facts += [f"budget {amount:g} {name}" for name, amount in (options.get("budget") or {}).items()]
    return ", ".join(facts)


def tree(graph: Graph) -> str:
    def node(spec: Spec) -> list[str]:
        lists = {label: [node(graph.specs[id]) for id in ids] for label, ids in spec.lists.items()}
        if list(lists) == ["do"] and spec.kind != "route":
            children = lists["do"]
        else:
            children = [
                branch(f"{_label(spec, label)}:{'' if inner else ' nothing'}", inner) for label, inner in lists.items()
            ]
        children += [[f"{label}: back to {target.name}"] for label, target in _back_to(graph, spec)]
        children += [node(graph.specs[id]) for id in spec.attached.values()]
        return branch(f"{spec.name}  ({_facts(spec)})", children)

    def branch(title: str, children: list[list[str]]) -> list[str]:
        lines = [" ".join(title.splitlines())]
        for number, (head, *rest) in enumerate(children, 1):
            corner, side = ("└── ", "    ") if number == len(children) else ("├── ", "│   ")
            lines += [corner + head, *(side + line for line in rest)]
        return lines

    return "\n".join(node(graph.root))


def mermaid(graph: Graph) -> str:
    return _Chart(graph).text()


def _quoted(*lines: str) -> str:
    """Anything but words becomes an entity, so that no label is read as Mermaid, Markdown or HTML."""
    return '"{}"'.format("<br/>".join(re.sub(r"[^\w ,.-]", lambda char: f"#{ord(char[0])};", line) for line in lines))


class _Chart:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._ids = {id: f"n{number}" for number, id in enumerate(graph.specs)}
        self._shapes: list[str] = []
        self._arrows: list[str] = []  # Apart, since Mermaid moves a node into any subgraph that mentions it.
        self._finishes: Exits = []
        self._depth = 1

    def text(self) -> str:
        self._shape(f"start([{_quoted(self._graph.workflow)}])")
        exits = self._list(self._graph.root.lists["do"], [("start", "")])
        self._shape('done(["end"])')
        self._join(exits + self._finishes, "done")
        return "\n".join(["flowchart TD", *self._shapes, *self._arrows])

    def _shape(self, text: str) -> None:
        self._shapes.append("    " * self._depth + text)

    def _node(self, spec: Spec, title: str) -> None:
        self._shape(self._ids[spec.id] + _SHAPES.get(spec.kind, "[%s]") % _quoted(title, _facts(spec)))

    def _helpers(self, owner: Spec) -> None:
        """A team's members, an agent's tools, their approvals, and compensations."""
        for role, id in owner.attached.items():
            if owner.kind == "job" and not self._graph.specs[id].attached:
                continue  # Every job has a submission.
            self._node(helper := self._graph.specs[id], role)
            self._join([(self._ids[owner.id], "")], self._ids[id], "-.-")
            self._helpers(helper)

    def _join(self, exits: Exits, target: str, arrow: str = "-->") -> None:
        for source, label in exits:
            self._arrows.append(f"    {source} {arrow}{f'|{_quoted(label)}|' if label else ''} {target}")

    def _list(self, ids: list[str], exits: Exits) -> Exits:
        detours: Exits = []  # A handler replaces the rest of its list.
        for spec in map(self._graph.specs.__getitem__, ids):
            id = self._ids[spec.id]
            self._join(exits, id)
            if spec.kind in _BOXES:
                exits = self._box(spec, id)
                continue
            self._node(spec, spec.name)
            self._helpers(spec)
            ends = [end for key, inner in spec.lists.items() for end in self._list(inner, [(id, _label(spec, key))])]
            for label, target in _back_to(self._graph, spec):
                self._join([(id, label)], self._ids[target.id], "-.->")
            if spec.kind == "approval":
                exits, detours = [(id, "approved")], detours + ends
            elif spec.kind == "finish":
                exits, self._finishes = [], [*self._finishes, (id, "")]
            else:
                exits = ends if spec.lists else [(id, "")]
        return exits + detours

    def _box(self, spec: Spec, id: str) -> Exits:
        self._shape(f'subgraph {id}_box[" "]')
        self._depth += 1
        self._shape(f"{id}[/{_quoted(spec.name, _facts(spec))}\\]")
        outer_finishes = self._finishes
        if spec.kind == "workflow":
            self._finishes = []
        if spec.kind == "guard":
            exits = self._list(spec.lists["do"], [(id, "")])
            if "fallback" in spec.lists:
                exits += self._list(spec.lists["fallback"], [(id, "on failure")])
            exits = self._list(spec.lists.get("always", []), exits)
        else:
            exits = [end for inner in spec.lists.values() for end in self._list(inner, [(id, "")])]
        if spec.kind == "workflow":
            exits, self._finishes = exits + self._finishes, outer_finishes
        if spec.kind == "loop":
            self._join([(source, "not yet") for source, _ in exits], id, "-.->")
        self._depth -= 1
        self._shape("end")
        return exits
