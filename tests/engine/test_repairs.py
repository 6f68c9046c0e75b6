"""Retry, skip, supply, fork, rollback and limits."""

import pytest

from ledgerflow import (
    InvalidInput,
    InvalidState,
    Limit,
    NotFound,
    action,
    approval,
    each,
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
from tests.support.helpers import events, fail, flow, node, run_one, statuses


@pytest.fixture
def calls():
    return []


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def work(calls, broken):
    def note(ctx) -> int:
        if ctx.path in broken:
            fail()
        calls.append(ctx.path)
        return len(calls)

    return lambda name, **options: use(action(note), name=name, **options)


def test_retry_resumes_at_the_failed_node(kit, work, calls, broken):
    broken.add("b")
    run = kit.run(flow(work("a"), work("b"), work("c")))
    broken.clear()
    run.retry(by="ana")
    assert (run.result(), calls, run.node("b")["attempts"]) == (3, ["a", "b", "c"], 2)
    assert events(run, "node.retried")[0]["data"] == {"by": "ana"}


def test_one_item_is_retried_one_skipped_and_one_supplied(kit, work, broken):
    broken.update(f"all[{n}]/a" for n in range(3))
    run = kit.run(flow(each("all", over=lambda: [0, 1, 2], do=work("a"))))
    broken.clear()
    run.retry("all[1]/a")
    assert (run.status(), run.state()["error"]["path"]) == ("failed", "all[0]/a")
    run.skip("all[0]/a", by="ana"), run.supply("all[2]/a", 9, by="bo")
    assert run.result() == [None, 1, 9]
    assert events(run, "node.skipped")[0]["data"] == {"by": "ana"}
    assert {"by": "bo", "supplied": True} in [event["data"] for event in events(run, "node.succeeded")]


def test_a_reader_of_a_skipped_node_needs_a_default(kit):
    run = kit.run(flow(node("a", fail), node("b", lambda a=1: a), node("c", lambda a: a)))
    run.skip("a")
    assert (run.output("b"), run.reason) == (1, "missing_input")


def test_refused_repairs_change_nothing(kit, work, broken):
    broken.update({"caught", "b"})
    run = kit.run(
        flow(work("a"), guard("safe", do=work("caught"), fallback=[]), parallel(work("b"), approval("ok", of="a")))
    )
    before = run.events()
    for error, message, repair in [
        (InvalidState, "only a failed run", run.retry),
        (InvalidState, "fork the run", lambda: run.retry("a")),
        (InvalidState, "moved on", lambda: run.retry("caught")),
        (InvalidState, "person's decision", lambda: run.skip("ok")),
        (InvalidState, "person's decision", lambda: run.supply("ok", {"value": 1})),
        (InvalidInput, "output of 'b'", lambda: run.supply("b", "text")),
        (InvalidState, "not unknown", lambda: run.resolve("b", output=1)),
        (InvalidState, "Cancel it or let it end", run.rollback),
        (NotFound, "Did you mean 'caught'", lambda: run.skip("caugt")),
    ]:
        with pytest.raises(error, match=message):
            repair()
    assert run.events() == before


def test_a_fork_reuses_what_came_before_and_beside(kit, work, calls, broken):
    broken.add("caught")
    before = [work("a"), guard("safe", do=work("caught"), fallback=work("instead")), approval("ok", of="a")]
    source = kit.run(flow(*before, parallel([work("b"), work("c")], [work("d"), work("e"), work("f")]), work("g")))
    source.approve()
    broken.clear(), calls.clear()
    fork = source.fork("c", by="ana")
    assert (fork.result(), calls, fork.state()["forked_from"]) == (2, ["c", "g"], source.id)
    assert (events(fork, "run.created")[0]["data"], source.result()) == ({"by": "ana"}, 8)


def test_a_fork_from_a_later_round_and_from_one_item(kit, work, calls):
    items = each("all", over=lambda: [0, 1], do=work("a"))
    source = kit.run(flow(loop("again", do=items, until=lambda: False, max_rounds=2)))
    calls.clear()
    source.fork("all@2[0]/a")
    assert calls == ["all@2[0]/a"]


def test_a_fork_of_a_retried_guard_repeats_no_action(kit, work, calls, broken):
    broken.add("a")
    source = kit.run(
        flow(guard("safe", do=[work("a"), work("b")], always=work("clean")), node("c", lambda clean: clean))
    )
    broken.clear()
    source.retry()
    calls.clear()
    assert (source.fork("c").result(), calls) == (4, [])


def test_a_fork_keeps_a_race_s_winner_unless_it_starts_at_the_race(kit):
    source = kit.run(flow(first("race", cases={"late": sleep("nap", 9), "paid": [wait_for("paid"), node("ship")]})))
    source.signal("paid")
    assert statuses(source.fork("ship")) == statuses(source)
    again = source.fork("paid")
    kit.advance(10)
    assert (again.status(), statuses(again)["ship"]) == ("completed", "skipped")


@pytest.fixture
def undoable(work, calls, broken):
    def undo(note, ctx):
        if ctx.path in broken:
            fail()
        calls.append((ctx.path, note))

    return lambda name: work(name, compensate=undo)


def test_rollback_goes_in_reverse_and_then_refuses_repairs(kit, undoable, calls, broken):
    broken.add("c")
    run = kit.run(flow(undoable("a"), each("all", over=lambda: [0], do=undoable("b")), undoable("c")))
    assert calls == ["a", "all[0]/b"]
    run.rollback(by="ana")
    assert calls[2:] == [("all[0]/b.compensate", 2), ("a.compensate", 1)]
    assert (run.status(), run.reason, run.state()["rollback"]) == ("failed", "broken", "done")
    assert events(run, "run.rollback_started")[0]["data"] == {"by": "ana"}
    for repair in (run.retry, run.rollback, lambda: run.skip("c"), lambda: run.fork("c")):
        with pytest.raises(InvalidState, match="roll"):
            repair()


def test_automatic_rollback_stops_at_a_failed_compensation_until_a_retry(kit, undoable, calls, broken):
    broken.update({"c", "b.compensate"})
    run = kit.run(flow(*map(undoable, "abc"), options={"rollback": "auto"}))
    assert (run.reason, run.state()["error"]["path"], calls) == ("compensation_failed", "b.compensate", ["a", "b"])
    broken.clear()
    run.retry()
    assert (run.reason, calls[2:]) == ("broken", [("b.compensate", 2), ("a.compensate", 1)])


def test_a_completed_run_that_is_rolled_back_counts_as_cancelled(kit, undoable):
    run = kit.run(flow(undoable("a")))
    run.rollback()
    assert (run.status(), run.reason) == ("cancelled", "rolled_back")


def test_a_workflow_s_limit_by_key_is_freed_by_an_end_or_a_cancel(kit):
    limited = flow(wait_for("go"), user=str, options={"limit": Limit(1, key="user")})
    runs = [kit.run(limited, {"user": user}) for user in "aaab"]
    assert [run.status() for run in runs] == ["waiting", "pending", "pending", "waiting"]
    runs[0].cancel(), runs[2].cancel()
    assert [run.status() for run in runs] == ["cancelled", "waiting", "cancelled", "waiting"]


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_retried_run_waits_for_a_place_again(kit, work, calls, broken, cancelled):
    limited = flow(work("a"), wait_for("go"), options={"limit": 1})
    broken.add("a")
    retried = kit.run(limited)
    broken.clear()
    holder = kit.run(limited)
    retried.retry()
    assert calls == ["a"]
    if cancelled:
        retried.cancel()
    holder.signal("go")
    assert retried.status() == ("cancelled" if cancelled else "waiting")
    assert kit.run(limited).status() == ("waiting" if cancelled else "pending")


def test_a_limited_run_that_a_skip_completed_can_be_rolled_back(kit, undoable):
    run = kit.run(flow(undoable("a"), node("b", fail), options={"limit": 1}))
    run.skip("b")
    run.rollback()
    assert run.reason == "rolled_back"


def test_a_node_s_limit_holds_across_runs(kit):
    limited = flow(use(step(lambda: None), name="a", limit=1))
    runs = [kit.start(limited) for _ in range(3)]
    for done in (1, 2, 3):
        run_one(kit)
        assert [run.status() for run in runs].count("completed") == done


def failing_once(item, ctx):
    return fail() if ctx.attempt == 1 else item


def test_a_retry_keeps_to_the_limit_of_an_each(kit):
    run = kit.run(flow(each("all", over=lambda: list(range(7)), do=node("work", failing_once), limit=2)))
    operator = kit.client.run(run.id)
    operator.retry(by="ana")
    assert list(statuses(run).values()).count("pending") == 2
    operator.supply("all[4]/work", 40)
    while rows := kit.take():
        assert len(rows) <= 2
        for claim in map(kit.claim, rows):
            kit.report(claim, kit.execute(claim))
    assert run.result() == [0, 1, 2, 3, 40, 5, 6]
    assert [event["data"]["by"] for event in events(run, "node.retried")] == ["ana"] * 6


def test_a_cancel_stops_the_items_that_a_retry_lined_up(kit):
    run = kit.run(flow(each("all", over=lambda: list(range(7)), do=node("work", failing_once), limit=2)))
    kit.client.run(run.id).retry()
    run.cancel()
    assert (run.status(), len(events(run, "node.retried"))) == ("cancelled", 2)


def test_a_node_that_was_not_reached_says_so(kit):
    run = kit.run(flow(sleep("nap", 5), node("later")))
    with pytest.raises(InvalidState, match="has not reached 'later'"):
        run.skip("later")


def test_a_fork_acts_on_the_item_that_was_approved(kit):
    amounts, paid = [10], []
    pay = use(action(lambda item: paid.append(item)), name="pay")
    run = kit.run(flow(each("all", over=lambda: amounts, do=[approval("review", of="item"), pay])))
    run.approve()
    amounts[0] = 999
    run.fork("all[0]/pay").result()
    assert paid == [10, 10]
    assert run.fork("all").approvals()[0].subject == 999


def test_a_fork_keeps_earlier_branches_and_rounds(kit):
    world = {"case": True, "rounds": 3}
    pick = route("pick", on=lambda: world["case"], cases={True: node("x", lambda: "a"), False: node("x", lambda: "b")})
    rounds = loop("all", do=node("draft", lambda ctx: ctx.path), until=lambda draft: draft[-1] == str(world["rounds"]))
    run = kit.run(flow(pick, use(rounds, max_rounds=2), node("end", lambda x, draft: [x, draft])))
    run.retry()
    world.update(case=False, rounds=2)
    assert run.result() == run.fork("end").result() == ["a", "draft@3"]
    assert run.fork("pick").result() == ["b", "draft@2"]


def test_a_fork_keeps_a_caught_failure_beside_it(kit):
    safe = guard("safe", do=node("a", lambda ctx: 1 if "fork" in calls else fail()), fallback=node("b", lambda: 2))
    calls, both = [], parallel(node("other"), [safe, node("seen", lambda safe: safe)])
    run = kit.run(flow(both, node("end", lambda safe, seen: [safe, seen])))
    calls.append("fork")
    assert run.fork("other").result() == [2, 2]
