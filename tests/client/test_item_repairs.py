"""Failed items are retried by cause, and a skip can be taken back while nothing is built on it."""

import random

import pytest

from ledgerflow import AlreadyDecided, Fail, InvalidState, Workflow, each, parallel, route
from tests.apps import outcomes
from tests.apps.outcomes import crawl, double, fetch
from tests.support.cluster import cluster
from tests.support.command import Command
from tests.support.helpers import node, run_one

GONE, SLOW, RESET = "fetch:gone", "fetch:error:TimeoutError", "fetch:error:ConnectionResetError"
ERRORS = {GONE: Fail("gone", "It is gone."), SLOW: TimeoutError("Too slow."), RESET: ConnectionResetError("Reset.")}


@pytest.fixture(autouse=True)
def broken():
    outcomes.broken.clear()
    return outcomes.broken


def failing(kit, workflow, count, causes):
    """A run in which these items have failed, and would no longer."""
    outcomes.broken.update({number: ERRORS[cause] for number, cause in causes.items()})
    run = kit.run(workflow, {"numbers": list(range(count))})
    outcomes.broken.clear()
    outcomes.fetched.clear()
    return run


def groups(run):
    return [(group["cause"], group["count"]) for group in run.failures()]


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.slow)])
def test_thirty_failures_are_grouped_and_retried_together(kit, count):
    causes = dict(zip(range(0, count, count // 30), [GONE] * 3 + [SLOW] * 20 + [RESET] * 7, strict=False))
    run, command = failing(kit, crawl(), count, causes), Command(kit.database_url)
    assert groups(run) == [(SLOW, 20), (RESET, 7), (GONE, 3)]
    slow = run.failures()[0]
    advice = f"ledgerflow retry {run.id} pages --shown {slow['shown']} --cause {SLOW}"
    assert advice in command("show", run.id).stdout
    assert command.json("show", run.id, "--failures") == run.failures()
    command(*advice.split()[1:])
    kit.drain()
    assert outcomes.fetched == [number for number, cause in causes.items() if cause == SLOW]
    assert (run.status(), groups(run)) == ("failed", [(RESET, 7), (GONE, 3)])
    with pytest.raises(AlreadyDecided):
        run.retry("pages", cause=RESET, shown=slow["shown"])
    with pytest.raises(InvalidState, match="has the cause 'fetch:error:TimeoutError'"):
        run.retry(cause=SLOW)
    run.retry(cause="gone")
    run.retry(cause="error")
    assert (run.result(), groups(run)) == (sum(range(count)), [])


def test_a_second_cause_queues_behind_the_first_within_the_limit(kit):
    run = failing(kit, crawl(limit=1), 6, {0: GONE, 1: SLOW, 2: GONE, 3: SLOW, 4: GONE, 5: RESET})
    for cause in (GONE, SLOW, SLOW):
        kit.client.run(run.id).retry("pages", cause=cause)
    for _ in range(5):
        run_one(kit)  # It fails if two are ready at once.
    assert (outcomes.fetched, groups(run)) == ([0, 2, 4, 1, 3], [(RESET, 1)])


def test_failures_in_a_nested_each_count_once_and_are_retried_by_cause(kit):
    inner = each("pages", over="numbers", item="number", do=[fetch])
    nested = Workflow("nested", input=outcomes.Numbers, steps=[each("sites", over="numbers", do=[inner], limit=1)])
    run = failing(kit, nested, 3, {0: GONE, 2: SLOW})
    assert [(one["path"], one["cause"], one["count"]) for one in run.failures()] == [
        ("sites", GONE, 3),
        ("sites", SLOW, 3),
    ]
    run.retry("sites", cause=SLOW)
    assert (outcomes.fetched, groups(run)) == ([2, 2, 2], [(GONE, 3)])


def test_collected_failures_are_listed_but_not_retryable(kit):
    run = failing(kit, crawl(on_error="collect"), 3, {1: GONE})
    assert (run.status(), [group["retryable"] for group in run.failures()]) == ("completed", [False])
    text = Command(kit.database_url)("show", run.id).stdout
    assert "1 item of 'pages' failed" in text
    assert "ledgerflow retry" not in text


@pytest.mark.parametrize("repair", ["retry", "supply"])
@pytest.mark.parametrize(
    ("steps", "others", "result"),
    [([fetch], {}, 3), ([fetch], {2: GONE}, 3), ([fetch, double], {}, 6)],
    ids=["after the join", "before the join", "inside the item"],
)
def test_a_skipped_item_can_still_be_repaired(kit, steps, others, result, repair):
    run, path = failing(kit, crawl(*steps), 3, {1: GONE, **others}), "pages[1]/fetch"
    run.skip(path)
    assert (run.status(), run.node(path)["controls"]) == ("failed", ["retry", "supply", "fork"])
    assert f"supply {run.id} '{path}'" in Command(kit.database_url)("show", run.id).stdout
    run.retry(path) if repair == "retry" else run.supply(path, 1)
    if others:
        run.retry()
    assert (run.result(), run.state()["caveats"]) == (result, [])
    assert run.items("pages")["counts"] == {"succeeded": 3}
    assert 0 not in outcomes.fetched


def test_a_skip_is_taken_back_through_the_blocks_around_it(kit, broken):
    broken[1] = ERRORS[GONE]
    choice = route("way", on=lambda number: number == 1, cases={True: [fetch], False: [node("fetch", lambda: 0)]})
    run = kit.run(crawl(parallel(choice, node("other")), double), {"numbers": [1]})
    run.skip("pages[0]/fetch")
    assert run.reason == "missing_input"
    run.retry("pages[0]/fetch")
    assert run.reason == "gone"
    run.supply("pages[0]/fetch", 4)
    assert run.result() == 8


def test_once_results_are_built_on_a_skip_only_a_fork_takes_it_back(kit):
    run = failing(kit, crawl(on_error="fail"), 3, {1: GONE})
    run.skip("pages[1]/fetch")
    assert (run.result(), run.node("pages[1]/fetch")["controls"]) == ([0, None, 2], ["fork"])
    with pytest.raises(InvalidState, match="Fork the run from it"):
        run.retry("pages[1]/fetch")
    assert (run.fork("pages[1]/fetch").result(), outcomes.fetched) == ([0, 1, 2], [1])


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_skips_and_retries_ends_with_the_right_total(kit, broken, seed):
    chance, steps = random.Random(seed), [fetch, double][: 1 + seed % 2]
    broken.update({number: chance.choice(list(ERRORS.values())) for number in chance.sample(range(6), 4)})
    run = kit.run(crawl(*steps, limit=2), {"numbers": list(range(6))})
    for _ in range(12):
        path = f"pages[{chance.choice(list(broken))}]/fetch"
        offered = run.controls(path)[path]
        assert "retry" in offered
        getattr(run, chance.choice([one for one in offered if one in ("retry", "skip")]))(path)
        if found := run.failures():
            run.retry("pages", cause=chance.choice(found)["cause"])
    paths = [f"pages[{number}]/fetch" for number in broken]
    broken.clear()
    for path in paths:
        run.retry(path)
    assert run.result() == 15 * len(steps)


@pytest.mark.slow
def test_on_real_workers_a_cause_is_retried_and_a_skip_is_taken_back():
    with cluster("tests.client.unreliable_app", "worker", "orchestrator", lease=15) as engine:
        run = engine.client.start("crawl", {"numbers": list(range(100))})
        assert (run.wait(30), groups(run)) == ("failed", [("flaky:busy", 19), ("flaky:gone", 1)])
        run.retry("pages", cause="flaky:busy")
        assert (run.wait(30), groups(run)) == ("failed", [("flaky:gone", 1)])
        run.skip("pages[0]/flaky")
        assert (run.wait(30), run.state()["error"]["path"]) == ("failed", "total")
        run.retry("pages[0]/flaky")
        assert run.result(30) == sum(range(100))
