"""What one node returns is what the next receives."""

import asyncio
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AwareDatetime, BaseModel, Field, SecretStr
from typing_extensions import TypeAliasType, TypedDict

from ledgerflow import (
    Approved,
    Artifact,
    Context,
    InvalidInput,
    KeyConflict,
    PayloadTooLarge,
    Resource,
    Retry,
    Secret,
    UnknownWorkflow,
    Workflow,
    approval,
    each,
    finish,
    parallel,
    step,
    use,
)
from ledgerflow.models.values.payloads import MAX_BYTES
from tests.support.helpers import flow, node


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Size(Enum):
    SMALL = 1


class Grid(BaseModel):
    cells: dict[tuple[Size, str], datetime | date]


class Mail(BaseModel):
    sender: str = Field(alias="from")
    sent: date | None = None


class Reply(Mail):
    quoted: str


class Strict(BaseModel, strict=True):
    at: datetime
    pair: tuple[int, Colour]


@dataclass
class Point:
    x: float
    tags: frozenset[str]


class Row(TypedDict):
    due: date


DAY, NOON = date(2030, 1, 2), datetime(2030, 1, 2, 12, 0, 0, 5, UTC)
MAIL, REPLY = Mail(**{"from": "ana"}, sent=DAY), Reply(**{"from": "bo"}, quoted="hi")
ODD_TEXT = ["a\x00b", "\ud800", "\\u0000", "会议 🎉"]

SAME_TYPE = [
    (int, 2**80),
    (float, 0.1 + 0.2),
    (None, None),
    (bytes, b"abc"),
    (bytes, b"\xff"),
    (Literal[Colour.RED], Colour.RED),
    (set[Artifact], {Artifact(digest="", name="", size=0)}),
    (date | str, "2030-01-02"),
    (str | date, DAY),
    (Decimal, Decimal("1.10")),
    (timedelta, timedelta(days=1, microseconds=1)),
    (datetime, NOON),
    (datetime, NOON.replace(tzinfo=None)),
    (UUID, UUID(int=5)),
    (Path, Path("a/b")),
    (Colour, Colour.RED),
    (SecretStr, SecretStr("hush")),
    (Mail | None, MAIL),
    (Strict, Strict(at=NOON, pair=(1, Colour.RED))),
    (Point, Point(1.5, frozenset("ab"))),
    (Row, {"due": DAY}),
    (set[int], {1, 2}),
    (dict[int, str], {1: "a"}),
    (dict[Colour, Level], {Colour.RED: Level.LOW}),
    (dict[Level, bool], {Level.LOW: True}),
    (dict[UUID, list[dict[date, SecretStr]]], {UUID(int=1): [{DAY: SecretStr("hush")}]}),
    (dict[Size, int], {Size.SMALL: 2}),
    (dict[int | None, int], {1: 2, None: 3}),
    (Grid, Grid(cells={(Size.SMALL, "a,b"): DAY, (Size.SMALL, ""): NOON})),
    (datetime | date, DAY),
    (date | datetime, datetime(2030, 1, 2)),
    (float | Decimal, Decimal("0.10")),
    (float | Decimal, 0.1),
    (list[str], ODD_TEXT),
    (dict[str, Any], dict.fromkeys(ODD_TEXT, ODD_TEXT)),
    (TypeAliasType("Mails", list[Mail]), [MAIL]),
]
OTHER_TYPE = [
    (Reply, Mail, REPLY),
    (Mail, BaseModel, MAIL),
    (list[Mail], list, [MAIL]),
    (list[Mail], Any, [MAIL]),
    (dict[str, date], dict[str, Any], {"a": DAY}),
    (Any, Mail, MAIL),
    (AwareDatetime, datetime, NOON),
    (Literal["a"], str | None, "a"),
]


@pytest.mark.parametrize(("given", "wanted", "value"), [(t, t, value) for t, value in SAME_TYPE] + OTHER_TYPE)
def test_round_trip(kit, given, wanted, value):
    received = []

    def make() -> given:
        return value

    def read(make: wanted):
        received.append(make)

    kit.run(flow(step(make), step(read))).result()
    assert received == [value]
    assert type(received[0]) is type(value)


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        (float, math.nan),
        (Any, [math.inf]),
        (dict[date, float], {DAY: math.nan}),
        (Any, object()),
        (dict[int | str, int], {1: 2, "1": 3}),
        (str, None),
        (Mail, MAIL.model_copy(update={"sent": "soon"})),
    ],
)
def test_a_bad_output_fails_its_own_node_once(kit, type_, value):
    def make() -> type_:
        return value

    run = kit.run(flow(step(make)))
    assert (run.reason, run.node("make")["attempts"]) == ("invalid_output", 1)
    assert "The output of 'make'" in run.state()["error"]["message"]


def test_one_byte_over_the_size_limit(kit):
    big = flow(node("big", lambda size: "x" * (size - 2)), node("length", lambda big: len(big)), size=int)
    assert kit.run(big, {"size": MAX_BYTES}).result() == MAX_BYTES - 2
    failed = kit.run(big, {"size": MAX_BYTES + 1}).node("big")
    assert (failed["error"]["code"], failed["attempts"]) == ("output_too_large", 1)
    assert all(part in failed["error"]["message"] for part in ("'big'", str(MAX_BYTES + 1), str(MAX_BYTES)))


@pytest.mark.parametrize("text", ODD_TEXT, ids=ascii)
def test_odd_text_in_input_comments_and_errors(kit, text):
    def complain(review):
        raise ValueError(f"before {review.value} after")

    run = kit.run(flow(approval("review", of="text"), step(complain), text=str), {"text": text})
    run.approve(comment=text)
    assert (run.output("review")["value"], run.output("review")["comment"]) == (text, text)
    stored = text.replace("\x00", "\\x00").replace("\ud800", "\\ud800")
    assert run.state()["error"]["message"] == f"ValueError: before {stored} after"


def test_a_bad_start_makes_no_run(kit):
    run = kit.run(flow(node("a"), text=str), {"text": "a"}, key="k")
    for error, message, name, input in [
        (UnknownWorkflow, "Did you mean 'flow'", "flw", {}),
        (InvalidInput, "text.*string", "flow", {"text": 1}),
        (InvalidInput, "Did you mean 'text'", "flow", {"txt": "a"}),
        (KeyConflict, "different input", "flow", {"text": "b"}),
        (PayloadTooLarge, "over the limit", "flow", {"text": "x" * MAX_BYTES}),
    ]:
        with pytest.raises(error, match=message):
            kit.client.start(name, input, key="k")
    assert kit.client.start("flow", {"text": "a"}, key="k") == run
    assert len(kit.client.runs().runs) == 1


def test_input_with_aliases_and_defaults(kit):
    run = kit.run(Workflow("mail", input=Mail, steps=node("a", lambda sender, sent: [sender, sent])), {"from": "ana"})
    assert run.result() == ["ana", None]


def test_keys_and_dates_in_an_input_and_an_edit(kit):
    seen = []
    steps = approval("review", of="counts"), node("read", lambda review, due: seen.extend([review.value, due]))
    input = {"counts": {"1": 2}, "due": str(DAY)}
    run = kit.run(flow(*steps, counts=dict[Size, int], due=datetime | date), input)
    with pytest.raises(InvalidInput):
        run.approve(value={"2": 3})
    run.approve(value={"1": 3})
    assert seen == [{Size.SMALL: 3}, DAY]


def test_a_parallel_keeps_each_branch_s_type(kit):
    def day() -> date:
        return DAY

    def text() -> str:
        return str(DAY)

    def join(both: dict, day: date) -> bool:
        return both == {"day": DAY, "text": str(DAY)} and day == DAY

    assert kit.run(flow(parallel(step(day), step(text), name="both"), step(join))).result() is True


def test_a_bare_approved_holds_the_model(kit):
    def sender(review: Approved) -> str:
        return review.value.sender

    run = kit.run(flow(approval("review", of="mail"), step(sender), mail=Mail), {"mail": {"from": "ana"}})
    run.approve()
    assert run.result() == "ana"


def test_a_secret_field_stays_masked_as_a_subject(kit):
    class Card(BaseModel):
        number: Annotated[str, Secret]

    run = kit.run(flow(approval("review", of="card.number"), card=Card), {"card": {"number": "4111"}})
    assert "4111" not in str(run.approvals()[0].document)


def test_a_part_or_an_item_of_a_secret_stays_masked(kit):
    steps = parallel(approval("part", of="mail.sender"), each("all", over="pins", do=approval("pin", of="item")))
    secret = flow(steps, mail=Annotated[Mail, Secret], pins=Annotated[list[str], Secret])
    shown = [one.subject for one in kit.run(secret, {"mail": {"from": "hush"}, "pins": ["hush"]}).approvals()]
    assert len(shown) == 2 and "hush" not in str(shown)


def test_a_secret_stays_masked_in_a_finish_and_in_a_sub_workflow(kit):
    inner = use(flow(node("count", lambda text: len(text)), text=str), bind={"text": "pin"})
    run = kit.run(flow(inner, finish("stop", output="pin"), pin=Annotated[str, Secret]), {"pin": "hush"})
    assert run.result() == "hush"
    assert "hush" not in str([run.record(), run.node("stop"), run.node("flow/count")])


def test_readers_cannot_change_what_others_read(kit):
    steps = [node("spoil", lambda items: items.clear()), node("read", lambda items: items)]
    assert kit.run(flow(*steps, items=list[int]), {"items": [1]}).result() == [1]


def test_resources_of_every_kind_and_async_nodes(kit):
    log = []

    def opened():
        yield "b"
        log.append("closed")

    async def fetched():
        return "c"

    async def streamed():
        yield "d"
        log.append("closed async")

    @step
    async def joined(
        a: Annotated[str, Resource(lambda: "a")],
        b: TypeAliasType("Opened", Annotated[str, Resource(opened)]),
        c: Annotated[str, Resource(fetched, shared=True)],
        d: Annotated[str, Resource(streamed)],
    ) -> str:
        await asyncio.sleep(0)
        return a + b + c + d

    assert kit.run(flow(joined)).result() == "abcd"
    assert log == ["closed async", "closed"]


def test_the_key_is_stable_over_attempts_and_differs_between_nodes(kit):
    seen = []

    @step(retry=Retry(attempts=2))
    def note(ctx: Context) -> None:
        seen.append((ctx.idempotency_key, ctx.attempt))
        assert ctx.attempt == 2

    kit.run(flow(note, use(note, name="other"))).result()
    (one, other), attempts = dict(seen), [attempt for _, attempt in seen]
    assert (one != other, attempts) == (True, [1, 2, 1, 2])


def test_artifacts_go_by_reference_and_are_stored_once(kit):
    @step
    def save(ctx: Context) -> list[Artifact]:
        return [ctx.artifacts.put(name, "é" * 1000) for name in ("one", "two")]

    run = kit.run(flow(save, node("read", lambda save, ctx: ctx.artifacts.text(save[1]))))
    assert run.result() == "é" * 1000
    assert [artifact["name"] for artifact in run.artifacts()] == ["one", "two"]
    assert kit.ledger.db.query("SELECT count(*) FROM ledgerflow.blobs") == [(1,)]


def test_a_sub_workflow_refuses_input_as_input(kit):
    inner = flow(node("a"), count=Annotated[int, Field(gt=0)])
    run = kit.run(flow(inner, count=int), {"count": 0})
    assert run.reason == "invalid_input"
    assert "The input of 'flow'" in run.state()["error"]["message"]


def test_the_graph_keeps_no_secret_default():
    class Login(BaseModel):
        password: Annotated[str, Secret] = "hush"

    assert "hush" not in Workflow("login", input=Login, steps=approval("review", of="password")).graph.to_json()


def test_true_is_not_a_priority(kit):
    with pytest.raises(InvalidInput, match="priority"):
        kit.start(flow(node("a")), priority=True)
