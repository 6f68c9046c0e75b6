"""Steps that are stored only as events look, to every reader and every other writer, as if their rows were written."""

import itertools
import random

import pytest
from pydantic import BaseModel

from ledgerflow import Artifact, Context, Limit, Workflow, action, each, guard, loop, step, use
from ledgerflow.client import describe
from ledgerflow.models.ledger import backlog, statements, trails
from ledgerflow.models.ledger.ledger import Transition
from ledgerflow.models.ledger.rows import Node, Run
from ledgerflow.models.queries import reads
from ledgerflow.models.stores import retention
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.orchestrator.deploys import deploys
from ledgerflow.orchestrator.engine import attempts
from ledgerflow.orchestrator.engine.outcomes import Failed
from tests.support.helpers import events

ME = attempts.Claimant("a worker with no lease", 7)


class Count(BaseModel):
    n: int = 0


@step
def add_one(n: int) -> int:
    return n + 1


@step(timeout=5)
def hurry() -> int:
    return 0


@action(idempotent=True)
def note() -> int:
    return 0


def chain(prefix, length):
    names = ["n", *(f"{prefix}{i}" for i in range(length))]
    return [use(add_one, name=name, bind={"n": before}) for before, name in itertools.pairwise(names)]


five = Workflow("five", input=Count, steps=chain("s", 5))
long = Workflow("long", input=Count, steps=chain("s", 2 * trails.MAX_STEPS + 10))


class Worker:
    """Serves one message as a worker does, a step at a time."""

    def __init__(self, kit):
        self.kit, self.kept = kit, {}
        self.claim = None
        if rows := kit.take():
            (row,) = rows
            self.run_id = row.run_id
            self.claim = self.write(lambda view: attempts.claim(view, row.path, row.ticket, ME))

    def write(self, change):
        self.kit.ledger.apply([transition := Transition(self.run_id, change)], self.kept)
        return transition.outcome()

    def step(self, times=1, outcome=None):
        def report(view):
            attempts.report(view, *self.claim.key[1:], result)
            return attempts.hand_off(view, ME, "default", None)

        for _ in range(times):
            result = outcome or self.kit.execute(self.claim)
            self.claim = self.write(report)
        return self


def stored(kit, run):
    sql = f"SELECT {statements.NODE} FROM ledgerflow.nodes n WHERE run_id = %s AND base <> '' ORDER BY born"
    return [Node(*fields) for (fields,) in kit.ledger.db.query(sql, (run.id,))]


def statuses(run):
    return {node["path"]: node["status"] for node in run.state()["nodes"]}


def test_a_handed_off_step_writes_only_events(kit):
    run = kit.start(five)
    worker, rows = Worker(kit), "SELECT ctid FROM ledgerflow.runs UNION ALL SELECT ctid FROM ledgerflow.nodes"
    before = kit.ledger.db.query(rows)
    worker.step(4)
    assert kit.ledger.db.query(rows) == before
    assert worker.step().claim is None
    assert (run.result(), [node.status for node in stored(kit, run)]) == (5, ["succeeded"] * 5)


def test_every_reader_sees_the_steps_of_a_trail(kit):
    run = kit.start(five)
    Worker(kit).step(3)
    expected = {"s0": "succeeded", "s1": "succeeded", "s2": "succeeded", "s3": "running"}
    assert statuses(run) == {node["path"]: node["status"] for node in run.nodes()} == expected
    assert (run.node("s2")["output"], run.node("s3")["inputs"]) == (3, {"n": 3})
    assert [node.get("output") for node in run.record()["nodes"]][:3] == [1, 2, 3]
    assert reads.progress(kit.ledger.db, [run.id]) == {run.id: ("running", run.events()[-1]["seq"])}
    assert backlog.held_by(kit.ledger.db, ME.worker) == [(run.id, "s3", 1, False)]


def test_a_dead_workers_trail_goes_on_from_its_last_step(kit):
    run = kit.start(five)
    Worker(kit).step(3)
    assert deadlines.recover_abandoned(kit.ledger) == 1
    assert run.result() == 5
    assert [event["path"] for event in events(run, "node.started")] == ["s0", "s1", "s2", "s3", "s3", "s4"]


def test_the_step_that_runs_times_out_by_its_own_deadline(kit):
    run, db = kit.start(five), kit.ledger.db
    worker = Worker(kit)
    db.skew += 200
    worker.step(2)
    assert backlog.overdue(db, "running", db.now() + 299, 10) == []
    assert [row.path for row in backlog.overdue(db, "running", db.now() + 301, 10)] == ["s2"]
    db.skew += 310
    deadlines.fire_timers(kit.ledger)
    assert [(event["path"], event["data"]["error"]["code"]) for event in events(run, "node.attempt_failed")] == [
        ("s2", "timeout")
    ]


def test_a_cancel_stops_a_trail(kit):
    run = kit.start(five)
    worker = Worker(kit).step(2)
    run.cancel()
    assert backlog.held_by(kit.ledger.db, ME.worker) == [(run.id, "s2", 1, True)]
    assert worker.step().claim is None
    assert (run.status(), list(statuses(run))) == ("cancelled", ["s0", "s1", "s2"])


@pytest.mark.parametrize("logs", [True, False])
def test_a_writer_that_loaded_the_run_before_a_trail_grew_plans_again(kit, logs):
    run = kit.start(five)
    worker, seen = Worker(kit).step(), []

    def change(view):
        (running,) = (node for node in view.live() if node.kind == "step")
        if not seen:
            worker.step()
        seen.append(running.path)
        view.save(running)
        if logs:
            view.log("node.reminded", running)

    kit.ledger.transact(run.id, change)
    assert seen == ["s1", "s2"]
    worker.step(3)
    assert (run.result(), [event["seq"] for event in run.events()]) == (5, list(range(1, 14 + logs)))


def test_a_fork_reuses_the_results_in_a_trail(kit):
    run = kit.start(five)
    Worker(kit).step(3)
    fork = run.fork("s2")
    assert fork.result() == 5
    assert [event["path"] for event in events(fork, "node.succeeded") if event["data"].get("reused")] == ["s0", "s1"]


def test_a_step_that_a_deploy_put_back_has_one_row_in_a_trail(kit):
    old, new = (
        Workflow("moving", input=Count, steps=[use(add_one, name=name) for name in names]) for names in ("bcd", "xybcd")
    )
    run = kit.start(old)
    kit.register(new)
    assert kit.ledger.transact(run.id, lambda view: deploys.move(view, [deploys.Judge(old.graph, new.graph)]))
    worker = Worker(kit).step(2)
    assert [(node["path"], node["status"]) for node in run.nodes()] == [
        ("x", "succeeded"),
        ("y", "succeeded"),
        ("b", "running"),
    ]
    assert run.node("b")["status"] == "running"
    worker.step(3)
    assert [(node.path, node.ordinal) for node in stored(kit, run)] == list(zip("xybcd", range(2, 7), strict=True))


def test_a_state_counts_at_least_the_steps_that_it_lists(kit, monkeypatch):
    run = kit.start(five)
    worker, overview = Worker(kit), describe.overview
    monkeypatch.setattr(describe, "overview", lambda *args: worker.step() and overview(*args))
    state = run.state()
    assert state["node_count"] == len(state["nodes"]) == 2


def test_a_long_pruning_keeps_an_artifact_that_a_trail_has_named_meanwhile(kit):
    @step
    def store(ctx: Context) -> Artifact:
        return ctx.artifacts.put("name", "content")

    source, db = kit.run(Workflow("source", steps=[store])), kit.ledger.db
    artifact = source.result()

    @step
    def find() -> Artifact:
        return artifact

    kit.start(Workflow("user", input=Count, steps=[find, add_one]))
    worker, adoption = Worker(kit), retention._Adoption(db)
    db.skew += 2 * retention._COMMIT_SLACK
    with db.transaction() as conn:
        adoption.before_deleting(conn, [source.id])
    worker.step()
    retention._prune_batch(db, [source.id], db.now(), db.now(), adoption)
    assert db.query("SELECT run_id::text FROM ledgerflow.artifacts") == [(worker.run_id,)]


def test_a_long_run_writes_its_rows_every_so_often_and_can_be_loaded_at_any_step(kit):
    run = kit.start(long)
    worker, done = Worker(kit), 0
    while worker.step().claim:
        done += 1
        assert done - len(stored(kit, run)) < trails.MAX_STEPS
        if done % 7 == 0:
            worker.kept.clear()
    assert run.result() == len(stored(kit, run)) == 2 * trails.MAX_STEPS + 10


def random_flow(seed):
    rng, rounds = random.Random(seed), itertools.count(1)

    def part(name):
        steps = chain(name, rng.randint(1, 4))
        return rng.choice(
            [
                steps,
                steps,
                [use(hurry, name=name)],
                [use(note, name=name)],
                [Workflow(name, input=Count, steps=steps)],
                [Workflow(name, input=Count, steps=steps, tenant="n", limit=Limit(1))],
                [guard(name, do=steps, fallback=chain(f"{name}_else", 3), always=chain(f"{name}_then", 3))],
                [loop(name, do=steps, until=lambda: next(rounds) % 2 == 0, max_rounds=2)],
                [each(name, over=lambda: [1], item="item", do=steps)],
            ]
        )

    return Workflow(f"random_{seed}", input=Count, steps=[node for name in "abcde" for node in part(name)])


def to_the_microsecond(row):
    return {name: pytest.approx(one, abs=3e-6) if type(one) is float else one for name, one in vars(row).items()}


@pytest.mark.parametrize("seed", range(12))
def test_readers_see_exactly_the_rows_that_the_planner_made(kit, seed):
    rng, run, db, trailed = random.Random(seed), kit.start(random_flow(seed)), kit.ledger.db, 0
    while (worker := Worker(kit)).claim:
        while worker.step(outcome=Failed("error", "No.") if rng.random() < 0.1 else None).claim:
            view = worker.kept[run.id]
            planned = view.select("true", lambda node: node.base != "")
            for read, made in zip(reads.nodes(db, run.id, 0, None), planned, strict=True):
                assert vars(read) == to_the_microsecond(made)
            ((fields,),) = db.query(f"SELECT {statements.RUN} FROM ledgerflow.runs r WHERE id = %s", (run.id,))
            assert vars(Run(*fields)) == to_the_microsecond(view.run)
            trailed += bool(view.unwritten)
            if rng.random() < 0.2:
                worker.kept.clear()
            if rng.random() < 0.2:  # Another writer, which has to write the trail's rows too.
                run.pause(), run.resume()
    assert run.status() in ("completed", "failed")
    assert trailed or run.status() == "failed"
