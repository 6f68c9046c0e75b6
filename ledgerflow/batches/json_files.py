"""Reads JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ledgerflow.batches import earlier_results
from ledgerflow.batches.records import Contents, Record
from ledgerflow.batches.text import Source
from ledgerflow.common.errors import InvalidInput
from ledgerflow.common.phrases import phrase
from ledgerflow.models.values import payloads, schemas
from ledgerflow.models.values.schemas import Schema

_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # Files that were joined have a BOM at each seam.


def read(source: Source, schema: Schema, *, lines: bool) -> Contents:
    """One input, or a batch: several values, JSON Lines, or an array where the input is not itself one."""
    contents = Contents(source.name)
    found = list(values(source))
    if len(found) == 1 and isinstance(found[0][1], list) and schema.get("type") != "array":
        found, contents.unit = list(enumerate(found[0][1], 1)), "Item"
    else:
        contents.is_batch = lines or len(found) != 1

    def record(number: int, value: Any) -> Record:
        has_run = False
        if contents.is_batch and earlier_results.is_result(value, schema.get("properties", ())):
            value, has_run = value["input"], earlier_results.may_have_worked(value["status"])
        return Record(number, schemas.respelled(value, schema, "The input"), value, has_run)

    contents.records = (record(*one) for one in found)
    return contents


def values(source: Source) -> Iterator[tuple[int, Any]]:
    """Each value with the line that it starts on. A JSON file has one, and JSON Lines one a line."""
    decoder, text = json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=payloads.read_float), source.text
    number, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        number, start = number + text.count("\n", start, found.start()), found.start()
        what = phrase("The JSON that starts on line {number} of {name}", number=number, name=source.name)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            hint = phrase("Check its double quotes, commas and brackets; JSON has no comments.")
            hint = hint if text[start] in '[{"' else phrase("{hint} For a CSV batch, add --format csv.", hint=hint)
            raise InvalidInput(
                phrase("{what} is not valid: {problem}. {hint}", what=what, problem=problem, hint=hint)
            ) from None
        except RecursionError:
            raise InvalidInput(
                phrase(
                    "{what} is nested more than {depth} levels deep. Flatten it.", what=what, depth=payloads.MAX_DEPTH
                )
            ) from None
        except ValueError as error:
            raise InvalidInput(
                phrase("{what} cannot be used: {problem}.", what=what, problem=str(error).partition(";")[0])
            ) from None
        yield number, value


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, of which JSON would keep only the last."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"it has the field {Counter(name for name, _ in pairs).most_common(1)[0][0][:80]!r} twice")
    return found
