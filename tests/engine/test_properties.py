"""Random workflows, delivered badly, against the reference meaning in random_flows.py."""

import contextlib
import random
from collections import Counter

import pytest

from ledgerflow import AlreadyDecided, InvalidState
from ledgerflow.client import Run
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.orchestrator.engine.kinds.flow.guard import ALWAYS, DO
from tests.engine.random_flows import Effects, Generator, essence, verdict

RUNNING = ("pending", "running", "waiting", "waiting_human", "cancelling")
SEEDS = [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 200))]


class Driver:
    """Moves a run on one event at a time, in random order, and sends some messages and results twice."""

    def __init__(self, kit, flow, rng):
        self.kit, self.rng, self.retries = kit, rng, 0
        self.run = Run(kit.client.session, kit.start(flow, {"seed": 7}).id)
        self.todo = []

    def rows(self):
        def read(view):
            return view.run, view.select("true", lambda node: True)

        run, rows = self.kit.ledger.transact(self.run.id, read)
        assert run.active == sum(row.is_active for row in rows)
        assert run.human == sum(row.needs_person for row in rows)
        return rows

    def move(self):
        """False once there is nothing left to do."""
        kit, rng = self.kit, self.rng
        if rng.random() < 0.7:
            kit._committer.forget(self.run.id)
        if not self.todo or rng.random() < 0.2:
            self.todo += [(self.deliver, row) for row in kit.take()]
        if not self.todo or rng.random() < 0.05:
            self.act_as_people()
        if not self.todo:
            return False
        event, *arguments = job = self.todo.pop(rng.randrange(len(self.todo)))
        event(*arguments)
        if rng.random() < 0.15:
            self.todo.append(job)
        return True

    def deliver(self, row):
        if claim := self.kit.claim(row):
            self.todo.append((self.kit.report, claim, self.kit.execute(claim)))

    def act_as_people(self):
        rows = self.rows()
        for row in rows:
            if row.status == "waiting_human":
                self.todo.append((self.decide, row.path))
            elif row.status == "waiting" and row.kind == "wait_for":
                self.todo.append((self.signal, row))
            elif row.kind == "step" and row.status == "failed" and row.error.code == "until_retried":
                if rows[0].status == "failed" and self.rng.random() < 0.5:
                    self.todo.append((self.retry, None))
                elif rows[0].status == "failed" or (rows[0].status in LIVE and self.todo):
                    self.todo.append((self.retry, row.path))

    def decide(self, path):
        for approval in self.run.approvals():
            if approval.path == path and (choice := verdict(approval.node, approval.subject)) == "reject":
                approval.reject()
            elif approval.path == path:
                approval.approve(value="edited" if choice == "edit" else approval.subject)

    def signal(self, row):
        if self.run.status() in RUNNING:
            self.run.signal(row.path, row.name, key=row.path)

    def retry(self, path):
        with contextlib.suppress(InvalidState):  # It was already retried, or a guard is cleaning up.
            self.run.retry(path)
            self.retries += 1

    def finish(self, moves=20_000):
        return any(not self.move() for _ in range(moves))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_gives_what_the_reference_gives(kit, seed):
    generator = Generator(random.Random(seed))
    flow, reference = generator.workflow(padded=seed % 2)
    driver = Driver(kit, flow, random.Random(seed))

    assert driver.finish()

    assert essence(driver.run.result(0)) == reference()
    assert set(generator.finished_at.values()) <= {1}
    # A retry runs a guard's clean-up once more.
    assert generator.ran >= generator.expected if driver.retries else generator.ran == generator.expected
    rows = driver.rows()
    assert not [row.path for row in rows if row.status in LIVE]
    joins = Counter(event["path"] for event in driver.run.events() if event["data"].get("phase") == "join")
    assert joins == Counter(row.path for row in rows if row.traits.fans_out and row.status == "succeeded")


@pytest.mark.parametrize("seed", SEEDS[5:])
def test_a_fork_from_any_node_gives_the_same_and_repeats_nothing_before_it(kit, seed):
    rng = random.Random(seed + 10**6)
    generator = Generator(rng)
    flow, reference = generator.workflow(padded=seed % 2)
    driver = Driver(kit, flow, rng)
    assert driver.finish()
    rows = driver.rows()
    start = rng.choice([row for row in rows[1:] if row.status != "skipped"])
    generator.finished_at.clear()

    driver.run, driver.todo = driver.run.fork(start.path), []

    assert driver.finish()
    assert essence(driver.run.result(0)) == reference()
    assert not [row.path for row in rows if row.ordinal < start.ordinal and row.path in generator.finished_at]


@pytest.mark.parametrize("seed", SEEDS)
def test_cancel_at_any_moment_starts_only_clean_up(kit, seed):
    rng = random.Random(-seed - 1)
    flow, _ = Generator(rng, races=True).workflow(padded=seed % 2)
    driver = Driver(kit, flow, rng)
    driver.finish(moves=rng.choice([rng.randrange(15), rng.randrange(60)]))
    if driver.run.status() == "failed":
        driver.retry(None)
    ended = driver.run.status() not in RUNNING
    with pytest.raises(InvalidState) if ended else contextlib.nullcontext():
        driver.run.cancel()

    assert driver.finish()

    rows = {row.path: row for row in driver.rows()}
    assert driver.run.status() == ("completed" if ended else "cancelled")
    assert not [path for path, row in rows.items() if row.status in LIVE]

    def cleans_up(row):
        parent = rows.get(row.parent)
        return parent is not None and ((parent.kind, row.branch) == ("guard", ALWAYS) or cleans_up(parent))

    events = driver.run.events()
    since = next((event["seq"] for event in events if event["type"] == "run.cancel_requested"), len(events))
    assert all(cleans_up(rows[event["path"]]) for event in events[since:] if event["type"] == "node.started")
    guards = {path for path, row in rows.items() if row.started_at and "always" in flow.graph.specs[row.spec].lists}
    assert guards <= {row.parent for row in rows.values() if row.branch == ALWAYS and row.last and not row.stopping}


class Operator(Driver):
    """Also settles unknown outcomes, truthfully, and checks after each move that no failure hides an effect."""

    def __init__(self, kit, flow, rng, world):
        super().__init__(kit, flow, rng)
        self.specs, self.world = flow.graph.specs, world

    def act_as_people(self):
        super().act_as_people()
        rows = {row.path: row for row in self.rows()}
        for path, row in rows.items():
            if row.status == "unknown":
                self.todo.append((self.settle, path, self.run.node(path)["shown"]))
            elif row.kind == "action" and row.status not in (*LIVE, "succeeded") and self.world.happened(path):
                assert row.status == "failed" and not self.is_handled(rows, row), path

    def is_handled(self, rows, row):
        if (parent := rows.get(row.parent)) is None:
            return False
        spec = self.specs[parent.spec]
        caught = "fallback" in spec.lists and row.branch == DO
        return caught or spec.options.on_error == "collect" or self.is_handled(rows, parent)

    def settle(self, path, shown):
        with contextlib.suppress(AlreadyDecided):
            if "retry" in self.run.node(path)["repairs"] and self.rng.random() < 0.3:
                self.run.retry(path, shown=shown)
            elif self.world.happened(path):
                self.run.resolve(path, output="seen", shown=shown)
            else:
                self.run.resolve(path, happened=False, shown=shown)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_run_goes_on_or_is_rolled_back_with_an_unsettled_effect(kit, seed):
    rng = random.Random(seed + 2_000_020)
    world = Effects(rng)
    flow, _ = world.workflow(padded=seed % 2)
    driver = Operator(kit, flow, rng, world)
    run = driver.run
    if rng.random() < 0.4 and not driver.finish(moves=rng.randrange(60)) and run.status() in RUNNING:
        run.cancel()

    assert driver.finish()
    for _ in range(rng.randrange(4)):
        driver.retry(None)
        assert driver.finish()

    rows = driver.rows()
    assert run.status() not in RUNNING and not [row.path for row in rows if row.status in LIVE]
    if run.status() != "failed":
        assert world.held <= {row.path for row in rows if row.status == "succeeded"}
    try:
        run.rollback()
    except InvalidState as error:
        assert "nothing to undo" in str(error)
    for _ in range(200):
        assert driver.finish()
        if run.state(limit=0)["rollback"] != "failed":
            break
        run.retry()
    assert run.status() not in RUNNING
    assert not world.held
    assert max(Counter(path.partition(".compensate")[0] for path in +world.undone).values(), default=1) == 1
