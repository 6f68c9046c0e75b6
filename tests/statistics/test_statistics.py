"""What each figure means, and that the cache never shows through."""

import threading

import pytest
from pydantic import BaseModel

import ledgerflow as lf
from ledgerflow.cli.commands.stats import _percent
from ledgerflow.models.postgres.database import connect
from ledgerflow.models.statistics import cache, counting, upkeep
from ledgerflow.testing.script import reply
from tests.models.test_trails import Worker, five
from tests.support.cluster import until
from tests.support.command import Command


class Order(BaseModel):
    amount: int = 1


@lf.step
def charge(amount: int) -> int:
    if amount < 0:
        raise lf.Fail("declined")
    return amount


def flow(*steps):
    return lf.Workflow("orders", input=Order, steps=list(steps))


def run_all(kit, workflow, *amounts, **options):
    return [kit.run(workflow, {"amount": amount}, **options) for amount in amounts]


def hits(kit, name):
    return {one["case"]: one["hits"] for one in kit.client.stats("orders")["branches"] if one["name"] == name}


@pytest.mark.parametrize("fallback", [[], [charge]], ids=["empty", "namesake"])
@pytest.mark.parametrize("then", [[], [lf.finish("done")]], ids=["goes on", "finishes"])
def test_a_guard_counts_each_branch_once_and_not_while_it_is_undecided(kit, fallback, then):
    pause = lf.route("pause", on=lambda amount: amount == 0, cases={True: lf.wait_for("go"), False: []})
    run_all(kit, flow(lf.guard("safely", do=[pause, charge, then], fallback=fallback)), 1, 1, 1, -1, 0)
    assert hits(kit, "safely") == {"do": 3, "fallback": 1}


def test_namesakes_keep_their_figures_when_branches_change_places(kit):
    cases = {True: [charge], False: [charge]}
    run_all(kit, old := flow(lf.route("sign", on=lambda amount: amount > 0, cases=cases)), 1, 1, -1)
    kit.register(flow(lf.route("sign", on=lambda amount: amount > 0, cases=dict(reversed(cases.items())))))
    for version in (None, old.graph.version):
        nodes = kit.client.stats("orders", version=version)["nodes"][1:]
        assert {node["within"][0][1]: node["success_rate"] for node in nodes} == {"true": 1, "false": 0}
    assert "charge (sign: false)" in Command(kit.database_url)("stats").stdout


def test_people_are_told_from_automatic_passes_and_edits_from_approvals(kit):
    review = lf.approval("review", of="charge", when=lambda charge: charge > 50)
    *_, plain, edited, rejected, _ = run_all(kit, flow(charge, review), 1, 2, 60, 70, 80, 90)
    for decide in (plain.approve, lambda: edited.approve(value=5), rejected.reject):
        kit.advance(600)
        decide()
    (people,) = kit.client.stats("orders")["people"]
    assert hits(kit, "review") == {"approved": 1, "edited": 1, "rejected": 1}
    assert (people["automatic"], people["waiting"]) == (2, 1)
    assert (people["p50"], people["p95"]) == pytest.approx((1200, 1800), abs=40)


def test_the_cost_of_a_run_is_that_of_those_that_ended(kit):
    @lf.llm(model=lf.Model("m", price=lf.Price(input=1_000_000, output=0)))
    def draft() -> str:
        return "Write."

    kit.model(lambda request: reply("Done", tokens=(3, 1)))
    run_all(kit, workflow := flow(draft), 1, 1)
    kit.start(workflow)
    assert kit.client.stats("orders")["cost_per_run"] == 3


def test_nearly_all_is_never_shown_as_all():
    shares = (2997 / 2998, 1 / 2998, 1 - 1e-6, 1, 0, 0.5)
    assert list(map(_percent, shares)) == ["99.97%", "0.03%", "99.9999%", "100.0%", "0.0%", "50.0%"]


def test_a_trend_has_a_step_for_each_day_even_an_idle_one(kit):
    for amounts in ([1, -1], [], [], [], [1]):
        run_all(kit, flow(charge), *amounts)
        kit.advance(86_400)
    stats = kit.client.stats("orders")
    assert (stats["step"], [step["runs"] for step in stats["trend"]]) == (86_400, [2, 0, 0, 0, 1])
    assert [step["completion_rate"] for step in stats["trend"]] == [0.5, None, None, None, 1]


@pytest.fixture
def counted(kit, monkeypatch):
    """How many runs have been read whole since it was last called."""
    counts, count = [], counting.Runs.count

    def watched(runs, spans):
        found = count(runs, spans)
        counts.extend(tally.count for one in found for group, tally in one.tallies.items() if not group.spec)
        return found

    monkeypatch.setattr(cache, "LEAST_ROWS", 1)
    monkeypatch.setattr(cache, "MOST_ROWS", 2)
    monkeypatch.setattr(upkeep, "REST_FACTOR", 0)
    monkeypatch.setattr(counting.Runs, "count", watched)
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def test_the_beat_counts_ahead_and_a_reader_counts_again_only_what_has_changed(kit, counted):
    runs, db = [], kit.client.session.db
    for amount in (1, 1, -1, 1, 1, 1):
        runs += run_all(kit, flow(charge), amount)
        kit.advance(3 * 86_400)
    upkeep.Upkeep(db, threading.Event()).sweep()
    assert counted() == 6
    kit.client.stats("orders")
    counted()
    kit.replace(charge, 1)
    runs[2].retry()
    assert kit.client.stats("orders")["statuses"] == {"completed": 6}
    assert counted() == 1
    db.skew = kit.ledger.db.skew
    kit.client.ops.prune(10)
    assert kit.client.stats("orders")["runs"] == 4  # The retried run ended lately.
    kit.client.ops.prune(0)
    upkeep.Upkeep(db, threading.Event()).sweep()
    assert db.query("SELECT FROM ledgerflow.run_summaries") == []


def test_the_beat_reads_no_runs_while_none_changes(kit, monkeypatch):
    passes, beat = [], upkeep.Upkeep(kit.client.session.db, threading.Event())
    monkeypatch.setattr(cache, "refresh", lambda *args: passes.append(args))
    monkeypatch.setattr(upkeep, "FULL_PASS_SECONDS", 0)

    def passes_made():
        beat.sweep()
        return len([passes.pop() for _ in range(len(passes))])

    assert passes_made() == 0
    run_all(kit, flow(charge), 1)
    assert passes_made() == 1
    until(lambda: passes_made() == 0)
    run_all(kit, flow(charge), 1)
    kit.ledger.db.close()  # A connection hands in its counts when it ends, and otherwise some seconds later.
    until(passes_made)


def test_a_start_that_commits_after_its_time_was_summarised_counts(kit, counted):
    run_all(kit, workflow := flow(charge), 1)
    kit.advance(7200)
    with connect(kit.database_url) as conn, conn.transaction():
        run_all(kit, workflow, 1)
        kit.client.start(workflow, {}, conn=conn)
        kit.advance(7200)
        run_all(kit, workflow, 1)
        assert kit.client.stats("orders")["runs"] == 3
    assert kit.client.stats("orders")["statuses"] == {"pending": 1, "completed": 3}


def test_steps_that_are_so_far_stored_only_as_events_count(kit, counted):
    kit.start(five)
    worker = Worker(kit)
    for done in range(1, 5):
        worker.step()
        nodes = kit.client.stats("five")["nodes"]
        assert [(node["count"], node["succeeded"]) for node in nodes] == [(1, 1)] * done + [(1, 0)] + [(0, 0)] * (
            4 - done
        )
