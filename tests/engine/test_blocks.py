import pytest
from pydantic import BaseModel

from ledgerflow import (
    Approved,
    Err,
    Failure,
    History,
    Ok,
    Retry,
    Workflow,
    approval,
    back_to,
    each,
    finish,
    guard,
    loop,
    parallel,
    route,
    step,
    use,
    wait_for,
)
from ledgerflow.models.values import payloads
from tests.support.helpers import events, fail, flow, node, statuses


def test_a_join_runs_once_after_a_route_and_branches_of_unequal_length(kit):
    choose = route("choose", on=lambda: "other", cases={"x": node("x")}, default=node("y", lambda: 1))
    both = parallel(choose, [node("a"), node("b"), node("c", lambda: 2)])
    run = kit.run(flow(both, node("join", lambda y=0, x=0, c=0: x + y + c)))
    assert (run.result(), run.path.count("join"), run.node("join")["attempts"]) == (3, 1, 1)
    assert run.output("parallel") == {"choose": 1, "c": 2}
    assert (statuses(run)["x"], run.node("choose")["details"]["case"]) == ("skipped", "*")


@pytest.mark.parametrize("items", [[], [3, 1, 2], list(range(80))], ids=len)
def test_each_keeps_the_order_of_its_input(kit, items):
    run = kit.start(
        flow(each("all", over="items", do=node("twice", lambda item: item * 2)), items=list), {"items": items}
    )
    while rows := kit.take():
        for claim in map(kit.claim, reversed(rows)):
            kit.report(claim, kit.execute(claim))
    assert run.result() == [item * 2 for item in items]


def test_a_failed_item_spares_its_siblings_and_a_retry_runs_only_what_failed(kit):
    broken, calls = {(0, 1), (1, 0)}, []

    def work(row, cell):
        calls.append((row, cell))
        return fail() if (row, cell) in broken else [row, cell]

    cells = each("cells", over=lambda: [0, 1], item="cell", do=step(work), limit=1)
    run = kit.run(flow(each("rows", over=lambda: [0, 1], item="row", do=cells, limit=1)))
    assert (run.reason, run.state()["error"]["path"], len(calls)) == ("broken", "rows[0]/cells[1]/work", 4)
    broken.clear(), calls.clear()
    run.retry()
    assert run.result() == [[[0, 0], [0, 1]], [[1, 0], [1, 1]]]
    assert sorted(calls) == [(0, 1), (1, 0)]


def collecting(broken, **options):
    def check(item: int) -> int:
        return fail() if item in broken else item

    def report(all: list[Ok[int] | Err]) -> list[int | str]:
        return [one.value if isinstance(one, Ok) else one.path for one in all]

    items = each("all", over=lambda: [0, 1, 2, 3], do=step(check), on_error="collect", limit=1, **options)
    return flow(items, step(report))


def test_collect(kit):
    assert kit.run(collecting({1}, max_failures=1)).result() == [0, "all[1]/check", 2, 3]


def test_past_max_failures_no_item_starts_until_a_retry(kit):
    broken = {0, 1}
    run = kit.run(collecting(broken, max_failures=1))
    assert (run.reason, run.path) == ("too_many_failures", ["check", "check"])
    broken.remove(0)
    run.retry()
    assert run.result() == [0, "all[1]/check", 2, 3]


def test_the_limit_counts_waiting_items_but_not_those_that_wait_for_a_person(kit):
    run = kit.run(flow(each("all", over=lambda: [0, 1, 2], do=[wait_for("go"), approval("ok", of="item")], limit=1)))
    for started in (1, 2, 3):
        assert (run.path.count("go"), len(run.approvals())) == (started, started - 1)
        run.signal("go")
    for index in (2, 0, 1):
        run.approve(f"all[{index}]/ok")
    assert [one["value"] for one in run.result()] == [0, 1, 2]


@pytest.mark.parametrize(
    ("block", "reason", "message"),
    [
        (each("x", over=lambda: "text", do=node("a")), "not_a_list", "got str"),
        (each("x", over=lambda: [0] * (payloads.MAX_ITEMS + 1), do=node("a")), "too_many_items", "1000000"),
        (each("x", over=lambda: 1 / 0, do=node("a")), "condition_error", "ZeroDivisionError"),
        (route("x", on=lambda: 1 / 0, cases={True: [], False: []}), "condition_error", "ZeroDivisionError"),
        (route("x", on=lambda: "maybe", cases={True: [], False: []}), "no_route", "'maybe'"),
        (loop("x", do=node("a"), until=lambda: 1 / 0), "condition_error", "ZeroDivisionError"),
        (approval("x", when=lambda: None), "condition_error", "True or False"),
    ],
)
def test_a_bad_list_or_condition_fails_its_block_and_keeps_earlier_results(kit, block, reason, message):
    run = kit.run(flow(node("before", lambda: 1), block))
    assert (run.reason, run.state()["error"]["path"], run.output("before")) == (reason, "x", 1)
    assert message in run.state()["error"]["message"]


def test_a_joined_list_may_pass_one_node_s_size_limit(kit):
    halves = each("all", over=lambda: [0, 1], do=node("half", lambda: "x" * (payloads.MAX_BYTES // 2)))
    assert kit.run(flow(halves, node("size", lambda all: len("".join(all))))).result() == payloads.MAX_BYTES


@step
def draft(draft: History[str], grade: int | None = None) -> str:
    return f"{len(draft)} after {grade}"


@step
def grade(draft: str) -> int:
    return int(draft[0]) + 1


@step
def summary(refine: History[int], draft: History[str]) -> list[list[int] | list[str]]:
    return [refine, draft]


def test_a_loop_keeps_every_round_and_passes_on_the_verdict(kit):
    run = kit.run(flow(loop("refine", do=[draft, grade], until=lambda grade: grade == 3), summary))
    assert run.result() == [[1, 2, 3], ["0 after None", "1 after 1", "2 after 2"]]
    assert (run.output("refine"), run.output("draft@2")) == (3, "1 after 1")


def test_a_loop_that_runs_out_gets_more_rounds_from_a_retry(kit):
    run = kit.run(flow(loop("refine", do=[draft, grade], until=lambda refine: refine == 4, max_rounds=2)))
    assert run.reason == "attempt_limit"
    run.retry()
    assert run.result() == 4


def test_a_grader_that_raises_stops_the_loop(kit):
    run = kit.run(flow(loop("refine", do=[draft, node("grade", fail)], until=lambda grade: grade)))
    assert (run.reason, run.path) == ("broken", ["draft", "grade"])


def test_an_inner_loop_starts_afresh(kit):
    inner = loop("inner", do=[draft, grade], until=lambda grade: grade == 2)
    run = kit.run(flow(loop("outer", do=inner, until=lambda: False, max_rounds=2)))
    assert run.output("draft@3") == "0 after None"


def test_the_history_of_a_loop_that_ends_in_an_approval(kit):
    def approved(again: History[Approved[int]]) -> list[int]:
        return [one.value for one in again]

    review = approval("review", on_reject=back_to("a"))
    run = kit.run(flow(loop("again", do=[node("a", lambda: 1), review], until=lambda: True), step(approved)))
    run.reject(), run.approve()
    assert run.result() == [1]


def test_a_failed_check_is_retried_and_then_reaches_the_fallback(kit):
    def explain(failure: Failure) -> list[str | None]:
        return [failure.node, failure.code, failure.raw]

    empty = node("search", lambda: [], check=len, retry=Retry(attempts=2))
    run = kit.run(flow(guard("safe", do=[empty, node("unreached")], fallback=step(explain))))
    assert run.result() == ["search", "check_failed", "[]"]
    assert (run.node("search")["attempts"], statuses(run)["unreached"]) == (2, "skipped")


def test_a_retried_fallback_still_sees_the_first_failure(kit):
    broken = [True]
    fallback = node("b", lambda failure: fail() if broken else failure.node)
    run = kit.run(flow(guard("safe", do=node("a", fail), fallback=fallback)))
    broken.clear()
    run.retry()
    assert run.result() == "a"


def test_a_fallback_can_read_the_last_round_that_reached_a_node(kit):
    rounds = loop("again", do=[node("a", lambda b=None: b and fail()), node("b", lambda: 1)], until=lambda: False)
    assert kit.run(flow(guard("safe", do=rounds, fallback=node("c", lambda b=None: b)))).result() == 1


def test_an_empty_fallback_goes_on(kit):
    run = kit.run(flow(guard("safe", do=node("a", fail), fallback=[]), node("b", lambda a="none", safe=0: [a, safe])))
    assert run.result() == ["none", 0]


def test_always_runs_after_a_failure_and_again_after_its_retry(kit):
    broken, seen = [True], []
    clean = node("clean", lambda failure=None, b=None: seen.append([failure and failure.code, b]))
    run = kit.run(flow(guard("safe", do=[node("a", lambda: broken and fail()), node("b", lambda: 1)], always=clean)))
    assert run.reason == "broken"
    broken.clear()
    run.retry()
    assert (run.result(), run.output("b"), seen) == (1, 1, [["broken", None], [None, 1]])


def test_always_does_not_see_an_earlier_round(kit):
    seen = []
    work = [node("a", lambda: seen and fail()), node("b", lambda: 1)]
    safe = guard("safe", do=work, always=node("clean", lambda b=None: seen.append(b)))
    assert kit.run(flow(loop("again", do=safe, until=lambda: False))).reason == "broken"
    assert seen == [1, None]


def test_finish_stops_the_work_beside_it_and_cleans_up(kit):
    waiting = guard("safe", do=wait_for("never"), always=node("clean"))
    leave = route("leave", on=lambda: True, cases={True: finish("early", output="a.n"), False: []})
    run = kit.run(flow(node("a", lambda: {"n": 5}), parallel(waiting, leave), node("after")))
    assert (run.result(), run.state()["finished_by"]) == (5, "early")
    assert (statuses(run)["never"], statuses(run)["clean"], "after" in run.path) == ("cancelled", "succeeded", False)


def test_a_sub_workflow_used_twice_and_finish_ends_only_the_nearest(kit):
    class Text(BaseModel):
        text: str
        mark: str = "!"

    leave = route("leave", on=lambda text: not text, cases={True: finish("empty", output="nothing"), False: []})
    shout = Workflow("shout", input=Text, steps=[leave, node("loud", lambda text, mark: text.upper() + mark)])
    steps = [shout, use(shout, name="again", bind={"text": "other"}), node("both", lambda shout, again: [shout, again])]
    run = kit.run(flow(*steps, text=str, other=str), {"text": "", "other": "hi"})
    assert (run.result(), run.output("again/loud")) == (["nothing", "HI!"], "HI!")
    assert len(events(run, "run.completed")) == 1
