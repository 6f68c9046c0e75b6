"""From a Python type to what a model is told, and from its reply to a validated value."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Generic, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from ledgerflow.authoring.building.stored_schemas import StoredSchema
from ledgerflow.authoring.endpoints import Tags
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.values import payloads, schemas
from ledgerflow.worker.gateway.errors import InvalidOutput
from ledgerflow.worker.gateway.reply import Reply
from ledgerflow.worker.gateway.schema import WRAPPER, Schema, as_object, loosely, misnamed_fields, response_format
from ledgerflow.worker.gateway.tags import TagReader

T = TypeVar("T")

MAX_PROBLEMS = 10
_FENCE = re.compile(r"^[ \t]*```[a-zA-Z]*", re.MULTILINE)
_PREAMBLE = re.compile(r"\A\s*<(thinking|thought|reasoning)>.*?</\1>", re.DOTALL)
_FRACTION = re.compile(r"\d[.eE]")
_OPENING_TAG = re.compile(r"<([\w-]{1,128})>")


class Output(Generic[T]):
    """How to ask for one type and read it. `tags` names the sections that a TagReader can follow in a stream."""

    instructions: str = ""
    response_format: Schema | None = None
    tags: tuple[str, ...] = ()

    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter: TypeAdapter[T] = TypeAdapter(annotation)
            self._schema = self._adapter.json_schema()
            self._marked_schema = self._adapter.json_schema(schema_generator=StoredSchema)
        except PydanticUserError as error:
            advice = "Use str, a number, an Enum, a Literal, a pydantic model, Tags, or a list of these."
            raise TypeError(f"A model cannot write {annotation!r}. {advice}") from error

    def parse(self, reply: Reply | str) -> T:
        """The validated value. Raises InvalidOutput."""
        text = reply if isinstance(reply, str) else reply.text
        try:
            if not text.strip():
                raise InvalidOutput("The reply is empty.")
            return self._read(text)
        except InvalidOutput as error:
            error.text = text
            raise

    def repair_message(self, error: InvalidOutput) -> dict[str, str]:
        """The message that, after the faulty reply, asks for a better one."""
        return {"role": "user", "content": f"{error.message}\n\nWrite the whole reply again, corrected."}

    def _read(self, text: str) -> T:
        try:
            return self._adapter.validate_python(text)
        except ValidationError as error:
            raise _mismatch(_problems(error)) from None

    def _validate(self, data: Any) -> T:
        problems = list(islice(misnamed_fields(data, [self._schema], self._schema), MAX_PROBLEMS))
        try:
            data = schemas.respelled(data, self._marked_schema, "The reply")
        except InvalidInput as error:
            raise _mismatch([str(error)]) from None
        try:
            # As JSON, so that strict models accept dates, enums and tuples.
            value = self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise _mismatch(problems + _problems(error)) from None
        if isinstance(value, float) and not math.isfinite(value):
            problems.append("the answer: Input should be a finite number")
        if problems:
            raise _mismatch(problems)
        return value


class _JsonOutput(Output[T]):
    def __init__(self, annotation: Any) -> None:
        super().__init__(annotation)
        schema, self._wrapped = as_object(self._schema)
        self.response_format = response_format(schema)
        # In the prompt too: some servers ignore response_format, and others enforce it but hide it from the model.
        self.instructions = f"Give your final answer as JSON alone, matching this JSON Schema:\n{_compact(schema)}"

    def _read(self, text: str) -> T:
        text = _PREAMBLE.sub("", text).strip()
        try:
            data = _find_json(text)
        except ValueError as error:
            if not self._wrapped:
                raise InvalidOutput(f"The reply is not valid JSON: {error}.") from None
            data = _unfenced(text)  # A label, written without quotes.
        if self._wrapped and isinstance(data, dict) and WRAPPER in data:
            readings = [data[WRAPPER], data] if len(data) == 1 else [data, data[WRAPPER]]
        else:
            readings = [data, text] if self._wrapped and isinstance(data, int | float) else [data]
        failures = []
        for reading in readings:
            try:
                return self._validate(reading)
            except InvalidOutput as error:
                failures.append(error)
        raise failures[0]


class _TagOutput(Output[T]):
    def __init__(self, annotation: type[Tags]) -> None:
        super().__init__(annotation)
        self.tags = tuple(annotation.tag_names())
        schema, _ = as_object(self._schema)
        self._fields: dict[str, Schema] = schema["properties"]
        self._required: list[str] = schema.get("required", [])
        lines = [f"<{name}>{self._hint(name)}</{name}>" for name in self.tags]
        if "$defs" in schema:
            lines.append(f"where $defs is {_compact(schema['$defs'])}")
        self.instructions = "\n".join(["Give your final answer in these XML tags, in this order:", *lines])

    def _hint(self, name: str) -> str:
        field = self._fields[name]
        shape = {key: value for key, value in field.items() if key not in ("title", "description", "default")}
        hints = [field.get("description"), "text" if _is_text(field) else f"a value that matches {_compact(shape)}"]
        if name not in self._required:
            hints.append("leave this tag out if it does not apply")
        return "; ".join(filter(None, hints))

    def _read(self, text: str) -> T:
        reader = TagReader(self.tags)
        found: dict[str, str] = {}
        problems = []
        for name, content in reader.feed(text):
            if found.setdefault(name, content) != content:
                problems.append(f"<{name}> appears more than once")
        written = {loosely(name): name for name in _OPENING_TAG.findall(text) if name not in self.tags}
        for name in self.tags:
            if name in found:
                continue
            if name == reader.open:
                problems.append(f"<{name}> is never closed with </{name}>")
            elif loosely(name) in written:
                problems.append(f"<{written[loosely(name)]}> must be spelled exactly <{name}>")
            elif name in self._required:
                problems.append(f"the tag <{name}> is missing")
        if problems:
            raise _mismatch(problems)
        return self._validate({name: self._value(name, content) for name, content in found.items()})

    def _value(self, name: str, content: str) -> Any:
        field = self._fields[name]
        if _is_text(field) or content in field.get("enum", ()):
            return content
        try:
            return _parse(_unfenced(content))
        except ValueError:
            return content


@overload
def output_for(annotation: type[T]) -> Output[T]: ...
@overload
def output_for(annotation: object) -> Output[Any]: ...
def output_for(annotation: Any) -> Output[Any]:
    """The Output for a type. Building one takes about a millisecond, so keep it with its node."""
    if isinstance(annotation, type) and issubclass(annotation, Tags):
        return _TagOutput(annotation)
    plain: Output[Any] = Output(annotation)
    return plain if _is_text(plain._schema) and "anyOf" not in plain._schema else _JsonOutput(annotation)


def _is_text(schema: Schema) -> bool:
    if "anyOf" in schema:
        return all(_is_text(option) or option.get("type") == "null" for option in schema["anyOf"])
    return schema.get("type") == "string" and schema.keys().isdisjoint(("enum", "const", "format"))


def _find_json(text: str) -> Any:
    """The reply as JSON, else its last code fence, else what its outer brackets enclose."""
    failure = ValueError()
    for candidate in _candidates(text):
        try:
            return _parse(candidate)
        except ValueError as error:
            failure = error
    raise failure


def _parse(text: str) -> Any:
    encoded = text.encode(errors="replace")
    data = from_json(encoded, allow_inf_nan=False)  # It limits the depth, and words its errors well.
    return json.loads(encoded, parse_float=payloads.read_float) if _FRACTION.search(text) else data


def _candidates(text: str) -> Iterator[str]:
    yield text
    text = _unfenced(text)
    yield text
    if opening := re.search(r"[{\[]", text):
        before, rest = text[: opening.start()].rstrip(" `"), text[opening.start() :]
        # Square brackets in mid-sentence are prose, such as a citation, and not the answer.
        if opening[0] == "{" or not before or before.endswith((":", "\n")):
            yield rest[: rest.rfind("}" if opening[0] == "{" else "]") + 1] or rest


def _unfenced(text: str) -> str:
    blocks = _FENCE.split(text)[1::2]
    return blocks[-1].strip().removesuffix("```") if blocks else text


def _compact(schema: Schema) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _problems(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, item['loc'])) or 'the answer'}: {item['msg']}" for item in error.errors()]


def _mismatch(problems: list[str]) -> InvalidOutput:
    lines = [f"- {problem}" for problem in problems[:MAX_PROBLEMS]]
    return InvalidOutput("\n".join(["The reply does not have the required form:", *lines]))
