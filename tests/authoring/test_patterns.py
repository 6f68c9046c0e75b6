"""classify, vote and cascade."""

import enum
import random
from collections import Counter

import pytest
from pydantic import BaseModel

from ledgerflow import (
    Budget,
    BuildError,
    Fail,
    Failure,
    Guess,
    Vote,
    Workflow,
    cascade,
    classify,
    each,
    guard,
    llm,
    step,
    use,
    vote,
)
from ledgerflow.testing.script import refusal


class Message(BaseModel):
    text: str


def flow(*steps, **options):
    return Workflow("flow", input=Message, steps=steps, **options)


@step
def billing(text: str) -> str:
    return f"billing: {text}"


@step
def technical(text: str) -> str:
    return f"technical: {text}"


@step
def other(text: str, topic_guess: Guess) -> str:
    return f"other ({topic_guess.label}): {text}"


def topic(**options):
    defaults = {"of": "text", "cases": {"billing": [billing], "tech support": [technical]}, "default": [other]}
    return classify("topic", **defaults | options)


def guess(label, confidence=0.9):
    return {"reasoning": "Because.", "label": label, "confidence": confidence}


def test_labels_match_loosely_and_branches_see_the_input(kit):
    routing = flow(topic(min_confidence=0.7))
    for reply, expected in [
        (guess(" BILLING.\n"), "billing"),
        (guess("Tech_Support"), "technical"),
        (guess("tech-support", 0.7), "technical"),
        (guess("Billing", 0.69), "other (billing)"),
        (guess("not billing"), "other (None)"),
        (guess(None), "other (None)"),
    ]:
        kit.model(reply)
        assert kit.run(routing, {"text": "Hi <b>"}).result() == f"{expected}: Hi <b>"
    assert len(kit.requests) == 6


def test_the_request_asks_for_reasoning_first_and_keeps_the_input_apart(kit):
    kit.model(guess("billing", 90), guess("billing"))
    run = kit.run(flow(topic(describe={"billing": "invoices"}, instructions="Be strict.", model="m")), {"text": "Hi"})
    first, repair = kit.requests
    schema = first.body["response_format"]["json_schema"]
    assert list(schema["schema"]["properties"]) == ["reasoning", "label", "confidence"]
    assert schema["strict"]
    assert "- billing: invoices\n- tech support\n" in first.messages[0]["content"]
    assert "Be strict." in first.messages[0]["content"]
    assert (first.model, first.prompt.split("\n")[0]) == ("m", "Hi")
    assert "confidence" in repair.prompt
    assert run.result() == "billing: Hi"


def test_a_failed_call_is_not_the_default(kit):
    kit.model(refusal())
    run = kit.run(flow(topic()), {"text": ""})
    assert (run.status(), run.path) == ("failed", ["topic_guess"])


def test_enum_labels_and_structured_input(kit):
    class Language(enum.Enum):
        CPP, SHARP = "C++", "C#"

    @step
    def message(text: str) -> Message:
        return Message(text=text)

    kit.model(guess("c#"))
    cases = {Language.CPP: [billing], Language.SHARP: [technical]}
    assert kit.run(flow(message, topic(of="message", cases=cases)), {"text": "é"}).result() == "technical: é"
    assert kit.requests[0].prompt.startswith('{"text":"é"}')


@llm(temperature=1)
def opinion(text: str) -> str:
    return text


@llm
def cold(text: str) -> str:
    return text


def test_the_majority_wins_despite_spelling_and_a_failed_voter(kit):
    @step
    def after(verdict: Vote[str]) -> str:
        return f"{verdict.value} {verdict.votes}/{verdict.ballots}"

    kit.model("Spam", refusal(), "ham", " spam.", "SPAM")
    assert kit.run(flow(vote("verdict", opinion, times=5), after), {"text": "x"}).result() == "Spam 3/5"


def test_a_vote_that_lost_too_many_voters_retries_only_those(kit):
    kit.model("a", refusal(), refusal())
    run = kit.run(flow(vote("verdict", opinion, times=3)), {"text": "x"})
    assert run.reason == "too_many_failures"
    kit.model("b", "a")
    run.retry()
    assert (run.result()["value"], len(kit.requests)) == ("a", 5)


def test_a_fork_votes_again(kit):
    kit.model(*"abc", *"aab")
    run = kit.run(flow(vote("verdict", opinion, times=3)), {"text": "x"})
    assert run.reason == "no_majority"
    assert run.fork("verdict_ballots").result()["value"] == "a"


def test_different_voters_inside_a_fan_out(kit):
    kit.model(lambda request: "no" if request.model == "b" else request.prompt)
    panel = [use(cold, model=model, bind={"text": "word"}) for model in "abc"]
    words = each("words", over=lambda text: text.split(), item="word", do=vote("verdict", panel))
    assert [(one["value"], one["votes"]) for one in kit.run(flow(words), {"text": "yes no"}).result()] == [
        ("yes", 2),
        ("no", 3),
    ]


def test_random_votes_match_a_plain_count(kit):
    @step
    def digit(text: str, seat: int) -> list[int]:
        return [int(text[seat]), seat]

    chance = random.Random(1)
    for _ in range(12):
        size = chance.randint(2, 6)
        text, agree = "".join(chance.choices("012", k=size)), chance.randint(1, size // 2 + 1)
        run = kit.run(flow(vote("v", digit, times=size, agree=agree, key=lambda ballot: ballot[:1])), {"text": text})
        (best, most), (_, second) = [*Counter(text).most_common(2), ("", 0)][:2]
        if most >= agree and most > second:
            assert run.result() == {"value": [int(best), text.index(best)], "votes": most, "ballots": size}
        else:
            assert run.reason == "no_majority"


class Answer(BaseModel):
    text: str
    sure: bool


@llm(output=Answer)
def answer(text: str) -> str:
    return text


@step
def read(best: Answer) -> str:
    return best.text


ladder = cascade("best", [use(answer, model=model) for model in ("s", "m", "l")], accept=lambda found: found.sure)
SURE, UNSURE = Answer(text="sure", sure=True), Answer(text="unsure", sure=False)


@pytest.mark.parametrize(
    ("replies", "models", "result"),
    [([SURE], "s", "sure"), ([UNSURE, SURE], "sm", "sure"), ([refusal(), UNSURE, UNSURE], "sml", "unsure")],
)
def test_a_cascade_stops_at_the_first_good_answer(kit, replies, models, result):
    kit.model(*replies)
    assert kit.run(flow(ladder, read), {"text": "x"}).result() == result
    assert "".join(request.model for request in kit.requests) == models


def test_tiers_share_the_budget(kit):
    kit.model(UNSURE)
    run = kit.run(flow(ladder, budget=Budget(requests=1)), {"text": "x"})
    assert (run.reason, len(kit.requests)) == ("model_budget_exhausted", 1)


def test_a_tier_can_be_code_and_the_last_failure_is_the_cascades(kit):
    @step
    def cached() -> Answer:
        raise Fail("miss")

    @step
    def why(failure: Failure) -> str:
        return failure.node

    kit.model(refusal())
    assert kit.run(flow(guard("g", do=cascade("best", [cached, answer]), fallback=why)), {"text": "x"}).result() == (
        "best_2"
    )


@step
def wants_number(best: int) -> None: ...


@step
def wants_numbers(best: Vote[int]) -> None: ...


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: topic(min_confidence=70), "from 0 to 1"),
        (lambda: topic(cases={"A b": [], "a_B": []}), "differ in more than case"),
        (lambda: topic(cases={}), "needs labels"),
        (lambda: topic(describe={"biling": ""}), "billing"),
        (lambda: topic(of="txt"), "no input field or node"),
        (lambda: vote("v", opinion), "2 to 1000 ballots"),
        (lambda: vote("v", opinion, times=3, agree=4), "only 3"),
        (lambda: vote("v", cold, times=3), "temperature 0"),
        (lambda: vote("v", [len, len]), "must be nodes"),
        (lambda: [vote("best", opinion, times=3), wants_numbers], r"Vote\[str\]"),
        (lambda: cascade("c", [answer]), "two tiers"),
        (lambda: [ladder, wants_number], "gives Answer"),
    ],
)
def test_mistakes_are_named_when_built(build, message):
    with pytest.raises(BuildError, match=message):
        flow(build())
