"""Questions about pydantic's core schemas. Only this module knows how their nodes nest."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

Node = dict[str, Any]
Function = Callable[..., Any]

AROUND = ("function-before", "function-after", "function-wrap")
RECORDS = ("model", "dataclass")
_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "fields", "choices", "steps"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema", "definitions"),
)
_JSON = {"none", "bool", "int", "float", "str", "list", "dict", "nullable", "union", "literal"}
_JSON |= {"typed-dict", "typed-dict-field", "definitions", "definition-ref"}
# A stored JSON Schema says all that there is to say about these, and reading them twice gives the same value.
_EXPRESSIBLE = _JSON | {"any", "set", "frozenset", "tuple", "enum", "bytes", "uuid", "decimal", "default"}
_EXPRESSIBLE |= {"date", "time", "datetime", "timedelta", "model", "model-fields", "model-field", "tagged-union"}
_EXPRESSIBLE |= {"dataclass", "dataclass-args", "dataclass-field", "named-tuple", "named-tuple-field"}
_READ_AS_WRITTEN = _JSON - {"union"} | {"default", "model", "model-fields", "model-field", "decimal", "date", "uuid"}
_REWRITING = ("strip_whitespace", "to_lower", "to_upper", "now_op")
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str)


def mapped(node: Node, change: Callable[[Node, str], Any]) -> Node:
    """A copy with each child changed. `change` also gets the key under which the child stands."""

    def each(part: Any, key: str) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(each(item, key) for item in part)
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("type"), str):
            return change(part, key)
        return {name: each(item, key) for name, item in part.items()}

    return node | {key: each(node[key], key) for key in _CHILDREN if key in node}


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    mapped(node, lambda child, _: found.append(child))
    return found


def walk(node: Node, definitions: dict[str, Node], *, into_records: bool = True) -> Iterator[Node]:
    """The node and all inside it, with each definition once."""
    waiting, seen = [node], set[str]()
    while waiting:
        one = waiting.pop()
        if one["type"] == "definition-ref" and one["schema_ref"] not in seen:
            seen.add(one["schema_ref"])
            waiting.append(definitions[one["schema_ref"]])
        if into_records or one is node or record_of(one) is None:
            yield one
            waiting += [one["schema"]] if one["type"] == "definitions" else children(one)


def inside_functions(node: Node) -> Node:
    while node["type"] in AROUND:
        node = node["schema"]
    return node


def record_of(node: Node) -> Node | None:
    """The model or dataclass that this node is, with the class's own validators around it."""
    has_name = "ref" in node  # It goes to the outermost of them.
    while has_name and node["type"] in AROUND and "ref" not in node["schema"]:
        node = node["schema"]
    return node if node["type"] in RECORDS else None


def validator_of(node: Node) -> Function | None:
    return node["function"]["function"] if node["type"].startswith("function-") else None


def has_users_serializer(node: Node) -> bool:
    return _is_users(node.get("serialization", {}).get("function"))


def runs_users_code(node: Node) -> bool:
    """Of this node alone. A class's hooks count, and so does an order to validate its instances again."""
    hooks = node.get("post_init") or node.get("custom_init") or _revalidates(node)
    parses = node["type"] == "json"  # pydantic's `Json[T]` does not take its own result either.
    return bool(hooks) or parses or _is_users(validator_of(node)) or has_users_serializer(node)


def may_rewrite(node: Node) -> bool:
    """Whether validation may change a value that is of this node's type already."""
    tidies = any(node.get(name) or node.get("config", {}).get(f"str_{name}") for name in _REWRITING)
    return tidies or _is_users(validator_of(node))


def is_json(node: Node) -> bool:
    """Whether this node's values are plain JSON data, if its children's are."""
    if node["type"] == "dict":
        return bool(node.get("keys_schema", {"type": "any"})["type"] in ("str", "any"))
    if node["type"] == "literal":
        return all(type(one) in (str, int, bool, type(None)) for one in node["expected"])
    return node["type"] in _JSON and "serialization" not in node


def is_expressible(node: Node) -> bool:
    """Whether a caller with only the JSON Schema can tell if this node takes a value, and what it makes of it."""
    if node["type"] not in _EXPRESSIBLE or node.get("post_init") or node.get("custom_init") or node.get("missing"):
        return False
    if may_rewrite(node):
        return False
    if node["type"] == "tagged-union" and callable(node["discriminator"]):
        return False
    if node["type"] == "bytes" and node.keys() & {"min_length", "max_length"}:
        return False  # JSON Schema would count characters.
    if node["type"] == "dict":  # Nor does it constrain keys that are not text.
        keys = node.get("keys_schema", {"type": "any"})
        return keys["type"] in ("str", "any", "enum", "literal")
    return node.get("default_factory", list) in _EMPTY_FACTORIES


def reads_as_written(node: Node) -> bool:
    """Whether pydantic makes of this node's stored data, if that needed no note, just the value that was stored."""
    if node["type"] not in _READ_AS_WRITTEN or node.keys() & {"validation_alias", "serialization"}:
        return False
    is_known = is_json(node) if node["type"] in ("dict", "literal") else True
    return is_known and is_expressible(node) and not runs_users_code(node)


def _revalidates(node: Node) -> bool:
    return any(part.get("revalidate_instances", "never") != "never" for part in (node, node.get("config", {})))


def _is_users(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    module = getattr(function, "__module__", None) or ""
    # Validators in the style of pydantic 1 come wrapped in a function of pydantic's.
    return function is not None and (not module.startswith("pydantic.") or module.endswith("_v1"))
