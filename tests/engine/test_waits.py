from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel, field_validator

from ledgerflow import InvalidInput, InvalidState, KeyConflict, NotFound, approval, each, first, loop, sleep, wait_for
from tests.support.helpers import events, flow, impatient, node, statuses


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def even(cls, n):
        if n % 2:
            raise ValueError("must be even")
        return n


def test_early_signals_are_kept_in_order_consumed_once_and_deduplicated(kit):
    run = kit.run(flow(sleep("nap", 5), loop("all", do=wait_for("n", payload=int), until=lambda n: n == 3)))
    run.signal("n", 1, key="a"), run.signal("n", 1, key="a"), run.signal("n", 2)
    kit.advance(5)
    assert (run.status(), run.output("n"), run.output("n@2")) == ("waiting", 1, 2)
    run.signal("n", 3, key="b")
    run.signal("n", 3, key="b")
    assert run.result() == 3


def test_a_bad_signal_changes_nothing(kit):
    run = kit.run(flow(wait_for("paid", payload=int), wait_for("sent")))
    run.signal("sent", key="k")
    before = run.events()
    for error, message, name, payload, key in [
        (InvalidInput, "payload of 'paid'", "paid", "ten", None),
        (NotFound, "Did you mean 'paid'", "pad", 1, None),
        (KeyConflict, "different signal", "paid", 1, "k"),
    ]:
        with pytest.raises(error, match=message):
            run.signal(name, payload, key=key)
    assert run.events() == before
    run.signal("paid", 1)
    with pytest.raises(InvalidState, match="has ended"):
        run.signal("paid", 2)


def test_a_payload_that_a_validator_refuses_leaves_the_wait_open_with_its_deadline(kit):
    waiting = flow(wait_for("paid", payload=Even, timeout=10))
    paid, unpaid = kit.run(waiting), kit.run(waiting)
    kit.advance(6)
    for run in (paid, unpaid):
        with pytest.raises(InvalidInput, match="must be even"):
            run.signal("paid", {"n": 1})
    assert "must be even" in events(paid, "signal.refused")[0]["data"]["error"]["message"]
    paid.signal("paid", {"n": 2})
    kit.advance(6)
    assert (paid.result(), unpaid.reason) == ({"n": 2}, "signal_timeout")


def test_a_signal_can_name_one_item(kit):
    run = kit.run(flow(each("all", over=lambda: [0, 1, 2], do=wait_for("go"), limit=2)))
    run.signal("all[2]/go", "c"), run.signal("all[1]/go", "b"), run.signal("go", "a")
    assert run.result() == ["a", "b", "c"]


def test_sleep_for_a_duration_or_until_a_date(kit):
    date = datetime.now(UTC) + timedelta(days=3)
    run = kit.run(flow(sleep("a", lambda: timedelta(days=1)), sleep("b", "due"), due=datetime), {"due": date})
    kit.advance(timedelta(days=2))
    assert statuses(run) == {"a": "succeeded", "b": "waiting"}
    kit.advance(timedelta(days=1, minutes=1))
    assert run.status() == "completed"


def test_first_cancels_the_other_waits(kit):
    cases = {
        "paid": [wait_for("paid"), node("ship")],
        "late": [sleep("nap", 9), node("chase")],
        "asked": approval("ok", of=lambda: 1),
    }
    run = kit.run(flow(first("race", cases=cases)))
    kit.advance(10)
    assert run.approvals() == []
    assert statuses(run) == {
        "race": "succeeded",
        "paid": "cancelled",
        "nap": "succeeded",
        "ok": "cancelled",
        "ship": "skipped",
        "chase": "succeeded",
    }


def test_the_earliest_signal_wins_and_the_loser_s_is_kept(kit):
    race = first("race", cases={"a": wait_for("a"), "b": wait_for("b")})
    run = kit.run(flow(sleep("nap", 1), loop("all", do=race, until=lambda race: race == 3)))
    run.signal("b", 1), run.signal("a", 2), run.signal("b", 3)
    kit.advance(2)
    assert [run.output(path) for path in ("race", "race@2", "race@3")] == [1, 2, 3]


def test_a_signal_that_loses_while_it_is_being_validated_is_kept(kit):
    race = first("race", cases={"a": wait_for("a", payload=Even), "b": wait_for("b")})
    run = kit.run(flow(loop("all", do=race, until=lambda a=None: a)))
    sender = impatient(kit, run)
    assert sender.signal("a", {"n": 2}) == "checking"
    claim = kit.claim(kit.take()[0])
    sender.signal("b", "first")
    kit.report(claim, kit.execute(claim))
    assert (run.result(), run.output("race")) == ({"n": 2}, "first")


@pytest.mark.parametrize(("signal", "result"), [("paid", "shipped"), ("withdrawn", "closed")])
def test_retrying_a_first_that_timed_out_starts_every_wait(kit, signal, result):
    cases = {
        "paid": [wait_for("paid", timeout=5), node("ship", lambda: "shipped")],
        "withdrawn": [wait_for("withdrawn"), node("close", lambda: "closed")],
    }
    run = kit.run(flow(first("race", cases=cases), node("after", lambda race: race)))
    for _ in range(2):
        kit.advance(6)
        assert run.reason == "signal_timeout"
        run.retry()
        assert statuses(run) == {"race": "waiting", "paid": "waiting", "withdrawn": "waiting"}
    run.signal(signal)
    assert run.result() == run.fork("after").result() == result
    assert sorted(statuses(run)[name] for name in ("ship", "close")) == ["skipped", "succeeded"]


@pytest.mark.parametrize("path", ["all[2]/go", "all[01]/go", "al[1]/go", "all/go", "all[0]/go@1", "all[0]/go@2"])
def test_a_signal_for_a_path_that_cannot_come_is_refused(kit, path):
    run = kit.run(flow(each("all", over=lambda: [0, 1], do=wait_for("go"), limit=1)))
    with pytest.raises(NotFound):
        run.signal(path)
    assert events(run, "signal.received") == []


def test_dates_at_the_ends_of_the_calendar(kit):
    nap = flow(sleep("nap", "due"), due=datetime)
    past, never = (kit.run(nap, {"due": due.replace(tzinfo=UTC)}) for due in (datetime.min, datetime.max))
    kit.advance(0)
    assert (past.state()["status"], never.reason) == ("completed", "condition_error")
