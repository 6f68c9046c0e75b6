"""Races between transitions, each staged on the real ledger. Those between processes are in test_races_of_processes."""

from collections import Counter
from functools import partial

import pytest
from pydantic import BaseModel

from ledgerflow import (
    AlreadyDecided,
    Context,
    Done,
    Fail,
    InvalidState,
    NotDone,
    Verdict,
    Workflow,
    action,
    approval,
    each,
    guard,
    job,
    parallel,
    step,
    wait_for,
)
from ledgerflow.models.ledger import backlog
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.orchestrator.engine import attempts, reports
from ledgerflow.orchestrator.engine.outcomes import Crashed, Succeeded, TimedOut
from tests.support.staging import at_once, claim_next, events, finish

ROUNDS = 1000


class Items(BaseModel):
    items: list[int]


@step
def work(ctx: Context) -> int:
    return ctx.attempt


@step
def other() -> int:
    return 0


@step
def tidy() -> None:
    return None


def test_a_late_or_duplicate_write_changes_nothing(kit):
    run = kit.start(Workflow("flow", steps=[work]))
    (message,) = kit.take()
    first = kit.claim(message)
    assert kit.claim(message) is None
    kit.report(first, TimedOut())
    assert kit.claim(message) is None
    second = claim_next(kit)
    finish(kit, first)
    assert run.status() == "running"
    finish(kit, second)
    recorded = run.events()
    for claim, outcome in [(second, Succeeded("9")), (second, Crashed()), (first, Succeeded("9"))]:
        kit.report(claim, outcome)
    assert (run.result(), run.events()) == (2, recorded)


def test_a_late_write_cannot_pass_for_a_retrys_because_attempt_numbers_never_reset(kit):
    kit.replace(work, Fail("no"))
    run = kit.start(Workflow("flow", steps=[work]))
    first = claim_next(kit)
    finish(kit, first)
    kit.client.run(run.id).retry()
    second = claim_next(kit)
    kit.report(first, Succeeded("1"))
    assert (second.node.attempt, run.status()) == (2, "running")


def test_cancel_against_completion_has_one_outcome(kit):
    kit.register(Workflow("flow", steps=[work]))
    runs = {run.id: run for run in kit.client.start_many("flow", [{}] * ROUNDS)}
    for row in kit.take():
        run, claim = runs.pop(row.run_id), kit.claim(row)
        refusal, _ = at_once(run.cancel, partial(kit.report, claim, Succeeded("1")))
        types = [event["type"] for event in run.events()]
        endings = [type for type in types if type in ("run.completed", "run.cancelled")]
        assert endings == ["run.completed" if isinstance(refusal, InvalidState) else "run.cancelled"]
        assert types.count("node.succeeded") == 1  # The work was done either way, and the record says so.
    assert not runs


def test_approve_against_timeout_has_one_outcome(kit):
    kit.register(Workflow("flow", input=Items, steps=[approval("review", of="items", timeout=1000)]))
    poller = Ledger(kit.ledger.db.url)
    runs = kit.client.start_many("flow", [{"items": []}] * ROUNDS)
    kit.drain()
    for run in sorted(runs, key=lambda run: run.id):
        (review,) = run.approvals()
        # The poller's clock reaches this one deadline, while the reviewer's is still short of it.
        poller.db.skew += backlog.next_deadline(kit.ledger.db) - poller.db.now() + 1e-3
        due = [row for row in backlog.overdue(poller.db, "waiting_human", poller.db.now(), 50) if row.run_id == run.id]
        assert due
        refusal, _ = at_once(review.approve, partial(deadlines._apply, poller, due, deadlines._fall_due))
        types = [event["type"] for event in run.events()]
        decided = [type for type in types if type.startswith("approval.") or type in ("run.completed", "run.failed")]
        late = isinstance(refusal, AlreadyDecided)
        assert decided == (["approval.timed_out", "run.failed"] if late else ["approval.approved", "run.completed"])
    poller.db.close()


def test_after_cancel_only_clean_up_starts(kit):
    run = kit.start(Workflow("flow", steps=[guard("safely", do=[work, other], always=[tidy])]))
    claim = claim_next(kit)
    run.cancel()
    finish(kit, claim)
    assert (run.wait(), run.path) == ("cancelled", ["work", "tidy"])


def test_two_joins_run_the_join_once(kit):
    flow, transact = Workflow("flow", steps=[parallel(work, other, name="both")]), kit.ledger.transact
    for _ in range(30):
        run = kit.start(flow)
        keys = [kit.claim(row).key for row in kit.take()]
        reports = [partial(attempts.report, path=path, ticket=at, outcome=Succeeded("1")) for _, path, at in keys]
        at_once(*(partial(transact, run.id, report) for report in reports))
        callback = partial(attempts.claim, path="both", ticket=None, claimant=attempts.Claimant("worker"))
        (join,) = filter(None, at_once(*[partial(transact, run.id, callback)] * 2))
        finish(kit, join)
        assert run.result() == {"work": 1, "other": 1}


def test_two_recoverers_see_the_same_expired_lease_and_one_takes_it(kit):
    kit.register(Workflow("flow", steps=[work]))
    runs = kit.client.start_many("flow", [{}] * 50)
    assert all([kit.claim(row) for row in kit.take()])
    at_once(*[partial(deadlines.recover_abandoned, kit.ledger)] * 2)
    kit.drain()
    assert {(run.result(), len(events(run, "node.attempt_failed"))) for run in runs} == {(2, 1)}


def test_two_orchestrators_fill_one_limit_no_further_than_its_size(kit):
    kit.register(Workflow("flow", steps=[step(limit=3)(work.function)]))
    for tenant in "ab":
        kit.client.start_many("flow", [{}] * 30, tenant=tenant)
    db = kit.ledger.db
    with db.connection() as conn:
        lines = backlog.fair_queues(conn, [backlog.start_of(f"{kit.client.workflows()['flow']}:default")], 10)

    def dispatch(line):
        with db.connection() as conn:
            return backlog.take(conn, {line: 10}, db.now(), db.now() + 60)

    for _ in range(10):
        sent = [row for rows in at_once(*(partial(dispatch, line) for line in lines)) for row in rows]
        assert (len(lines), len(sent)) == (2, 3)
        for row in sent:
            finish(kit, kit.claim(row))


def test_a_limit_holds_when_a_database_crash_takes_an_admission_back(kit):
    flow = Workflow("flow", steps=[step(limit=1)(work.function)])
    kit.start(flow)
    (forgotten,) = kit.take()
    kit.ledger.db.query("UPDATE ledgerflow.nodes SET sent = false, due_at = now() WHERE sent")
    kit.start(flow, priority=9)
    assert claim_next(kit) is not None
    assert kit.claim(forgotten) is None


def test_a_paused_action_that_wakes_after_reconcile_said_not_done_acts_alone(kit):
    charges = []

    def look_up() -> Verdict:
        return Done(1) if charges else NotDone

    @action(reconcile=look_up)
    def charge() -> int:
        charges.append(1)
        return 1

    run = kit.start(Workflow("flow", steps=[charge]))
    paused = claim_next(kit)
    kit.report(paused, Crashed())
    assert (run.wait(), charges) == ("waiting_human", [])
    assert "could still act" in run.node("charge")["details"]["finding"]
    finish(kit, paused)
    assert (run.result(), charges) == (1, [1])


@pytest.mark.parametrize("culprit", [True, False])
def test_one_node_kills_its_process_and_crashes_count_apart_from_failures(kit, culprit):
    run = kit.start(Workflow("flow", steps=[work]))
    for _ in range(reports.ISOLATE_AFTER):
        kit.report(claim_next(kit), Crashed())
    if culprit:
        kit.report(claim_next(kit), Crashed(alone=True))
        assert run.reason == "worker_crashed"
    else:
        for _ in range(2):
            kit.report(claim_next(kit), TimedOut())
        assert run.result() == reports.ISOLATE_AFTER + 3


@pytest.mark.parametrize(("wait", "started"), [(approval("hold", of="item"), 6), (wait_for("hold"), 2)])
def test_each_items_that_park_count_against_the_limit_unless_they_wait_for_a_person(kit, wait, started):
    flow = Workflow("flow", input=Items, steps=[each("all", over="items", item="item", do=[work, wait], limit=2)])
    assert Counter(kit.run(flow, {"items": [0] * 6}).path) == {"work": started, "hold": started}


def test_event_11_never_commits_before_event_10(kit):
    run = kit.client.run(kit.run(Workflow("flow", steps=[wait_for("first"), wait_for("second")])).id)
    total = len(run.events()) + 4 * 25

    def write():
        for _ in range(25):
            run.signal("second")

    def follow():
        seen = [0]
        while seen[-1] < total:
            seen += [event["seq"] for event in run.events(after=seen[-1])]
        return seen

    assert at_once(follow, *[write] * 4)[0] == list(range(total + 1))


def test_bloat_payloads_stay_out_of_scheduling_rows_and_empty_polls_add_no_rows(kit):
    @step
    def document() -> str:
        return "x" * 100_000

    def poll(job_id: int) -> int | None:
        return None

    kit.run(Workflow("flow", steps=[document, job("build", submit=lambda: 1, poll=poll, every=10)]))
    sizes = """SELECT (SELECT count(*) FROM ledgerflow.events), count(*), max(length(n::text)) < 2000,
        (SELECT count(*) FROM ledgerflow.events WHERE length(payload) > 100000) FROM ledgerflow.nodes n"""
    before = kit.ledger.db.query(sizes)
    kit.advance(500)
    assert kit.ledger.db.query(sizes) == before
    assert before[0][2:] == (True, 1)
    indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 'nodes' AND indexdef NOT LIKE 'CREATE UNIQUE%'"
    assert all(" WHERE " in definition for (definition,) in kit.ledger.db.query(indexes))
