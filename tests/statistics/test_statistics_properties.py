"""The statistics against a plain count, while runs change under their cache."""

import contextlib
import random
from datetime import datetime

import pytest

from ledgerflow import InvalidState
from ledgerflow.models.statistics import cache
from ledgerflow.testing.script import reply
from tests.engine.random_flows import Generator
from tests.engine.test_properties import Driver
from tests.statistics import plain_count
from tests.statistics.edited_flows import Flow

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 15))]


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    """So that a few runs are kept, and in several levels."""
    monkeypatch.setattr(cache, "LEAST_ROWS", 1)
    monkeypatch.setattr(cache, "MOST_ROWS", 30)
    monkeypatch.setattr(cache, "ROWS_AT_ONCE", 50)


def meddle(kit, run, rng):
    """Do one thing that a person might."""
    with contextlib.suppress(InvalidState):
        if requests := run.approvals():
            request, luck = rng.choice(requests), rng.random()
            if luck < 0.1:
                run.cancel()
            elif luck < 0.25:
                request.reject()
            elif request.is_question:
                request.answer("Because.")
            else:
                request.approve(value="edited" if luck < 0.55 else request.subject)
        elif run.status() == "failed":
            run.retry()
    kit.drain()


@pytest.mark.parametrize("seed", SEEDS)
def test_statistics_equal_a_plain_count_through_edits_retries_and_erasures(kit, seed):
    rng, runs = random.Random(seed), {}
    flow = Flow(rng)
    kit.model(lambda request: reply("Yes", tokens=(rng.randint(1, 900), 7)))

    def check(chosen, **filters):
        plain_count.check(kit.client.stats("edited", **filters), chosen, lambda *spec: flow.identities[spec])

    for _ in range(4):
        workflow, flow.is_mended = flow.build(), False
        for _ in range(4):
            tenant = rng.choice(["acme", "globex"])
            runs[kit.run(workflow, {"luck": rng.randrange(1000)}, tenant=tenant)] = tenant
            kit.advance(rng.choice([1, 70, 3000, 10 ** (3 + seed % 4)]))
            for run in rng.choices(list(runs)[-3:], k=4):
                meddle(kit, run, rng)
        check(runs)
        flow.is_mended = True
        for run in rng.sample(list(runs), 3):
            meddle(kit, run, rng)
        if ended := [run for run in runs if run.status() in plain_count.ENDED]:
            kit.client.ops.erase((gone := rng.choice(ended)).id)
            del runs[gone]
        flow.edit()
        flow.edit()
    check(runs)
    check([run for run, tenant in runs.items() if tenant == "acme"], tenant="acme")
    check(list(runs)[-5:], runs=5)
    since, until = (datetime.fromisoformat(list(runs)[place].state(limit=0)["created_at"]) for place in (2, -2))
    check(list(runs)[2:-2], since=since, until=until)


@pytest.mark.parametrize("seed", SEEDS)
def test_statistics_equal_a_plain_count_at_any_moment_of_nested_blocks(kit, seed):
    rng = random.Random(seed)
    driver = Driver(kit, Generator(rng, races=seed % 2).workflow(padded=False)[0], rng)
    runs = [driver.run]

    def check():
        plain_count.check(kit.client.stats("random"), runs, lambda version, spec: spec)

    while not driver.finish(moves=25):
        check()
    last = [row for row in driver.rows() if row.kind == "step" and row.status == "succeeded"][-1:]
    runs += [driver.run.fork(row.path) for row in last]
    kit.drain()
    check()
