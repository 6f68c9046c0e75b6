import json
import random
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from ledgerflow.authoring.endpoints import Tags
from ledgerflow.testing import script
from ledgerflow.worker.gateway import InvalidOutput, TagReader, output_for
from ledgerflow.worker.gateway.thinking import ThinkFilter, split_thinking


class Intent(Enum):
    REFUND = "refund"
    OTHER = "other"


class Order(BaseModel):
    item: str
    customerId: str | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Draft(Tags):
    analysis: str
    intent: Intent
    amounts: list[int]
    customerId: str | None = Field(None, description="as on the order")


TAGGED = "<analysis>a < b & 42</analysis>\n<intent>refund</intent><amounts>[1]</amounts>"
DRAFT = Draft(analysis="a < b & 42", intent=Intent.REFUND, amounts=[1])


@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "```json\n{}\n```",
        "Here [as asked]:\r\n```\r\n{}\r\n```\r\nDone.",
        "```json {}```",
        "Sure: {} Enjoy!",
        '<think>maybe {{"item": "no"}}</think>\n```json\n{}\n```',
        "<thinking>[1]</thinking>{}",
    ],
)
def test_json_is_found_in_its_frame(frame):
    order = Order(item="``` </think> {x}")
    assert output_for(Order).parse(split_thinking(frame.format(order.model_dump_json()))[0]) == order


@pytest.mark.parametrize(
    ("annotation", "data", "value"),
    [
        (list[Order], [{"item": "a"}], [Order(item="a")]),
        (list[int], [], []),
        (Intent, "refund", Intent.REFUND),
        (Literal["1", "2"], "1", "1"),
        (float, 1.5, 1.5),
        (bool, False, False),
        (date, "2026-01-02", date(2026, 1, 2)),
        (Order | None, None, None),
    ],
)
def test_other_types_are_wrapped_and_read_either_way(annotation, data, value):
    output = output_for(annotation)
    assert output.response_format["json_schema"]["schema"]["required"] == ["value"]
    for text in (json.dumps({"value": data}), json.dumps(data), script.reply(data).text):
        assert output.parse(text) == value


def test_text_is_left_alone():
    output = output_for(str)
    assert (output.instructions, output.response_format) == ("", None)
    assert output.parse('```json\n"a"\n```') == '```json\n"a"\n```'


def test_strict_mode_is_asked_for_only_where_the_schema_allows():
    formats = [output_for(each).response_format["json_schema"] for each in (Tree, list[Intent], Order, dict[str, int])]
    assert [each["strict"] for each in formats] == [True, True, False, False]
    assert all(each["schema"]["type"] == "object" for each in formats)


@pytest.mark.parametrize(
    ("annotation", "text", "said"),
    [
        (str, " ", "empty"),
        (Order, "{}", "item: Field required"),
        (Order, "I cannot.", "not valid JSON"),
        (Order, '{"item": "a", "customerID": "7"}', "exactly 'customerId'"),
        (Order, '{"item": "a", "client": "7"}', "client: no such field"),
        (list[Order | None], '{"value": [null, {"item": "a", "customer_id": "7"}]}', "1.customer_id"),
        (dict[str, Order], '{"k": {"item": "a", "CustomerId": "7"}}', "k.CustomerId"),
        (list[int], '{"errors": []}', "valid array"),
        (list[int], "There are none [] that I can be sure of.", "valid array"),
        (Intent, "refunds", "'refund' or 'other'"),
        (float, "NaN", "number"),
        pytest.param(Tree, '{"children":[' * 5000, "not valid JSON", id="deep"),
        (Draft, TAGGED.replace("analysis", "notes"), "<analysis> is missing"),
        (Draft, TAGGED + "<customerID>7</customerID>", "exactly <customerId>"),
        (Draft, TAGGED + "<customerId>7", "never closed"),
        (Draft, TAGGED + "<intent>other</intent>", "more than once"),
        (Draft, TAGGED.replace("[1]", ""), "amounts"),
    ],
)
def test_a_wrong_reply_is_an_explicit_failure(annotation, text, said):
    output = output_for(annotation)
    with pytest.raises(InvalidOutput) as caught:
        output.parse(text)
    assert (caught.value.code, caught.value.text) == ("invalid_output", text)
    assert said in output.repair_message(caught.value)["content"]


def test_tags_are_typed():
    output = output_for(Draft)
    assert output.response_format is None and "<customerId>as on the order" in output.instructions
    assert output.parse(f"I will use <analysis> tags.\n```xml\n{TAGGED}\n```") == DRAFT
    assert output.parse(script.reply(DRAFT).text) == DRAFT
    assert output.parse(TAGGED + "<customerId>007</customerId>").customerId == "007"


def test_a_section_is_given_as_soon_as_it_closes():
    reader = TagReader(["a", "b"])
    assert [reader.feed(piece) for piece in ("<a>x</", "a><b>y", "</b>")] == [[], [("a", "x")], [("b", "y")]]


def test_how_a_stream_is_cut_changes_nothing():
    generator = random.Random(1)
    words = ["<a>", "</a>", "<b x='1'>", "</b>", "<think>", "</think>", "<", ">", " ", "中", "</"]
    for _ in range(1000):
        text = "".join(generator.choices(words, k=12))
        cuts = sorted(generator.choices(range(len(text)), k=8))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        reader, answer = TagReader("ab"), ThinkFilter()
        assert [section for piece in pieces for section in reader.feed(piece)] == TagReader("ab").feed(text)
        assert "".join(map(answer.feed, pieces)) + answer.finish() == split_thinking(text)[0]
