"""What is refused when a workflow is built. Annotations are postponed here; test_values.py has them eager."""

from __future__ import annotations

import functools
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel

from ledgerflow import (
    Approved,
    Budget,
    BuildError,
    Failure,
    History,
    Limit,
    Retry,
    Workflow,
    action,
    approval,
    back_to,
    each,
    finish,
    first,
    guard,
    loop,
    parallel,
    route,
    sleep,
    step,
    use,
    wait_for,
)
from tests.support.helpers import fail, flow, node, statuses


class Ticket(BaseModel):
    body: str


class Colour(Enum):
    RED = 1
    BLUE = 2


@step
def words(text: str) -> list[str]:
    return text.split()


@step
def count(words: list[str]) -> int:
    return len(words)


@step
def wrong(words: list[int]) -> int:
    return sum(words)


@action
def send(words: list[str]) -> None: ...


@step
def export(review: Approved[list[str]]) -> list[str]:
    return review.value


def kind(text: str) -> Literal["a", "b"]:
    return "a"


def unknown_type(text: Missing) -> None: ...  # noqa: F821
def client() -> functools.partial: ...
def past(text: History[str]) -> None: ...


a, b = node("a"), node("b")

REFUSED = {
    "reads 'wrods'.*Did you mean 'words'": lambda: [words, node("x", lambda wrods: 1)],
    "reads 'wrods'.*no input field or node": lambda: [words, node("x", lambda wrods=None: 1)],
    "'count' reads 'words', which does not run before": lambda: [count, words],
    r"wants words: list\[int\], but 'words' gives list\[str\]": lambda: [words, wrong],
    "'words' is used twice": lambda: [words, words],
    "'text' names both a node and an input field": lambda: [node("text")],
    "branches both have 'a'": lambda: [parallel(a, a)],
    "runs beside it": lambda: [parallel(words, count)],
    "'words', which is private to 'all'": lambda: [each("all", over=lambda: [], do=words), count],
    "'a', which is private to 'sub'": lambda: [Workflow("sub", steps=a), node("x", lambda a: a)],
    "would run the action 'send' again": lambda: [words, send, approval("review", on_reject=back_to("words"))],
    "earlier node of the same list.*'words'": lambda: [words, approval("review", on_reject=back_to("word"))],
    "no case for 'b'": lambda: [route("r", on=kind, cases={"a": a})],
    "case 'c' that never occurs": lambda: [route("r", on=kind, cases={"c": a}, default=b)],
    "'r' needs default": lambda: [route("r", on="text", cases={"a": a})],
    "needs default=.*Enum": lambda: [route("r", on=lambda: 1, cases={Colour.RED: a})],
    "no such value on some paths": lambda: [route("r", on=kind, cases={"a": words, "b": b}), count],
    "first round has no value": lambda: [loop("again", do=[count, words], until=lambda: True)],
    "no parameter 'txt' to bind.*'text'": lambda: [use(words, bind={"txt": "text"})],
    "no field 'bdy'.*'body'": lambda: [use(words, bind={"text": "ticket.bdy"})],
    "no option 'timeut'.*'timeout'": lambda: [use(words, timeut=1)],
    "runs over 'text', which is str": lambda: [each("all", over="text", do=a)],
    "cannot be a step. Decorate": lambda: [kind],
    "at least one step": lambda: [],
    "Nothing can follow": lambda: [finish("end"), a],
    "cannot finish": lambda: [guard("g", do=a, always=finish("end"))],
    "nearly the name": lambda: [words, finish("end", output="word")],
    "must start with a wait": lambda: [first("f", cases={"x": a, "y": sleep("nap", 1)})],
    "'w' needs a name of its own": lambda: [
        first("f", cases={"x": wait_for("w"), "y": [sleep("nap", 1), guard("g", do=wait_for("w"), fallback=[])]})
    ],
    "cannot be resolved.*Missing": lambda: [step(unknown_type)],
    "cannot be stored as JSON": lambda: [step(client)],
    "only nodes have rounds": lambda: [step(past)],
    "passed by name": lambda: [node("x", lambda *args: 1)],
    "Name a lambda": lambda: [step(lambda: 1)],
    "function of one argument": lambda: [use(words, check=lambda: True)],
    "on_timeout= but no timeout=": lambda: [a, approval("review", on_timeout=[])],
    "at least 1": lambda: [use(a, retry=Retry(attempts=0))],
    "must be above zero": lambda: [use(a, timeout=0)],
    "A Budget needs": lambda: [use(loop("x", do=a, until=bool), budget=Budget())],
    "Limit's key.*'text'": lambda: [use(a, limit=Limit(1, key="txt"))],
    "more than 64 blocks deep": lambda: [nested(64)],
}


def nested(depth):
    return functools.reduce(
        lambda inner, n: route(f"r{n}", on=lambda: True, cases={True: inner, False: []}), range(depth), a
    )


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(BuildError, match=message):
        flow(*REFUSED[message](), text=str, ticket=Ticket)


def test_the_deepest_nesting_runs(kit):
    assert kit.run(flow(nested(63))).path == ["a"]


def test_postponed_annotations_may_use_local_types(kit):
    class Local(BaseModel):
        n: int

    @step
    def make() -> list[Local]:
        return [Local(n=1)]

    @step
    def read(make: list["Local"]) -> int:  # noqa: UP037
        return make[0].n

    assert kit.run(flow(make, read)).result() == 1


def test_exclusive_branches_share_a_name(kit):
    reply = node("reply", lambda text: text)
    choose = route("r", on=lambda: Colour.BLUE, cases={Colour.RED: reply, Colour.BLUE: [a, reply]})
    assert kit.run(flow(choose, node("loud", lambda reply: reply.upper()), text=str), {"text": "x"}).result() == "X"


@pytest.mark.parametrize("approvals", [0, 1, 2])
def test_handlers_share_a_name_with_each_other_and_with_the_rest_of_the_list(kit, approvals):
    notify = node("notify")
    steps = [words, approval("legal", on_reject=notify), approval("review", on_reject=notify), export, notify]
    run = kit.run(flow(*steps, text=str), {"text": "x"})
    for _ in range(approvals):
        run.approve()
    if approvals < 2:
        run.reject()
    assert run.status() == "completed"
    assert run.path.count("notify") == 1
    assert statuses(run)["export"] == ("succeeded" if approvals == 2 else "skipped")


def test_back_to_may_pass_an_action_that_ends_the_list(kit):
    steps = [words, approval("legal", on_reject=send), approval("review", on_reject=back_to(words))]
    run = kit.run(flow(*steps, text=str), {"text": "x"})
    run.approve(), run.reject(), run.reject()
    assert run.path == ["words", "legal", "review", "words", "legal", "send"]


def test_an_item_may_reuse_a_name_from_outside(kit):
    inner = each("all", over=words, item="word", do=[use(words, bind={"text": "word"}), count])
    assert kit.run(flow(words, inner, text=str), {"text": "x y"}).result() == [1, 1]


def test_an_earlier_node_as_a_condition_is_read_and_not_called_again(kit):
    calls = []
    urgent = node("urgent", lambda: calls.append(1) or True)
    assert kit.run(flow(urgent, route("r", on=urgent, cases={True: a, False: b}))).path == ["urgent", "a"]
    assert calls == [1]


def test_a_fallback_may_stand_in_under_the_same_name(kit):
    def plain(failure: Failure) -> list[str]:
        return [failure.node, failure.code]

    safe = guard("safe", do=node("words", fail), fallback=node("words", plain))
    run = kit.run(flow(safe, count))
    assert (run.result(), run.output("safe")) == (2, ["words", "broken"])


def test_partials_and_built_in_checks(kit):
    def repeat(text: str, times: int) -> str:
        return text * times

    twice = node("twice", functools.partial(repeat, times=2), check=bool)
    assert kit.run(flow(twice, text=str), {"text": "ab"}).result() == "abab"
    assert kit.run(flow(twice, text=str), {"text": ""}).reason == "check_failed"


def test_a_node_is_still_a_plain_function():
    assert count(words("a b")) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: use(action(lambda: 1, idempotent="false"), name="pay"), "True or False"),
        (lambda: route("pick", on=lambda: 1, cases=[node("a")]), "is a dict"),
        (lambda: first("race", cases=None), "is a dict"),
        (lambda: use(node("a"), bind=["text"]), "maps parameters"),
    ],
)
def test_an_option_of_the_wrong_kind(make, message):
    with pytest.raises(BuildError, match=message):
        flow(make())
