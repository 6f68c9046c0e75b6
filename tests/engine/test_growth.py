"""What has piled up in a run does not make its next change cost more. These count work, not time."""

import dataclasses
import gc

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from ledgerflow import History, InvalidState, KeyConflict, Workflow, each, first, guard, loop, step, wait_for
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.postgres import database
from ledgerflow.models.queries import reads
from ledgerflow.orchestrator.engine import early_signals, planner, stopping
from ledgerflow.orchestrator.engine.controls import cancels
from tests.support.helpers import events, flow
from tests.support.work import entries_read

PILE = 150


def mailbox(count):
    return flow(wait_for("go"), loop("all", do=wait_for("n", payload=int), until=lambda n: n == count, max_rounds=999))


def state_bytes(kit, run):
    return kit.ledger.db.query("SELECT length(state::text) FROM ledgerflow.runs WHERE id = %s", (run.id,))[0][0]


def outputs(run, name):
    sql = """SELECT payload::int FROM ledgerflow.nodes JOIN ledgerflow.events USING (run_id)
        WHERE run_id = %s AND base = %s AND seq = output ORDER BY round"""
    return [value for (value,) in run._db.query(sql, (run.id, name))]


@pytest.mark.parametrize("analyzed", [False, True])
def test_an_early_keyed_signal_costs_the_same_behind_many(kit, analyzed):
    run, db = kit.run(mailbox(PILE)), kit.ledger.db
    if analyzed:
        db.query("VACUUM ANALYZE")
    for n in range(PILE):
        run.signal("n", n, key=f"key {n}")
    assert state_bytes(kit, run) < 400
    assert entries_read(db, "events", lambda: run.signal("n", PILE, key="new")) < 20
    assert entries_read(db, "events", lambda: run.signal("n", 20, key="key 20")) < 40
    with pytest.raises(KeyConflict):
        run.signal("n", 0, key="key 20")
    assert entries_read(db, "events", lambda: run.signal("go")) < 20 * PILE
    assert outputs(run, "n") == list(range(PILE + 1))


def test_a_long_list_of_early_signals_from_an_earlier_release_goes_first(kit, monkeypatch):
    run = kit.run(mailbox(39))
    with monkeypatch.context() as patch:
        patch.setattr(early_signals, "MAX_LISTED", early_signals.MAX_KEPT)
        for n in range(30):
            run.signal("n", n, key=f"key {n}")
    for n in range(25, 40):
        run.signal("n", n, key=f"key {n}")
    run.signal("go")
    assert outputs(run, "n") == list(range(40))


def test_queued_signals_count_towards_the_limit_and_decide_a_race(kit, monkeypatch):
    monkeypatch.setattr(early_signals, "MAX_LISTED", 0)
    monkeypatch.setattr(early_signals, "MAX_KEPT", 2)
    run = kit.run(flow(wait_for("go"), first("race", cases={"left": wait_for("left"), "right": wait_for("right")})))
    run.signal("right"), run.signal("left")
    with pytest.raises(InvalidState, match="already keeps 2"):
        run.signal("left")
    run.signal("go")
    assert [event["data"]["case"] for event in events(run, "route.chosen")] == ["right"]


@step
def three() -> list[int]:
    return [0, 1, 2]


ADDRESSES = ["n", "n", "items[0]/n", "items[1]/n", "items[1]/n@2", "items[2]/n@3"]


@settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(addresses=st.lists(st.sampled_from(ADDRESSES), min_size=4, max_size=12), listed=st.integers(0, 3))
def test_queued_signals_go_where_listed_ones_would(kit, monkeypatch, addresses, listed):
    forever = loop("all", do=wait_for("n", payload=int), until=lambda n: False, max_rounds=99)
    workflow = flow(three, wait_for("go"), each("items", over="three", do=[forever], limit=3))

    def deliveries(listed):
        monkeypatch.setattr(early_signals, "MAX_LISTED", listed)
        run = kit.run(workflow)
        for n, address in enumerate(addresses):
            run.signal(address, n)
        run.signal("go")
        return [outputs(run, f"items[{item}]/n") for item in range(3)]

    assert deliveries(listed) == deliveries(99)


@dataclasses.dataclass
class Note:
    words: list[int]


@pytest.mark.parametrize("kind", [dict, Note])
def test_a_round_reads_only_the_new_part_of_its_history_and_gets_its_own_copy(kit, monkeypatch, kind):
    fetched, loaded, payloads, remember = [], [], reads.payloads, RunView._remember
    monkeypatch.setattr(reads, "payloads", lambda db, run, seqs: fetched.extend(seqs) or payloads(db, run, seqs))
    monkeypatch.setattr(RunView, "_remember", lambda view, row: loaded.append(row) or remember(view, row))

    @step
    def note(spoil: int = 0) -> kind:
        return kind(words=[spoil])

    @step
    def spoil(note: History[kind]) -> int:
        words = [one["words"] if kind is dict else one.words for one in note]
        assert [one.pop() for one in words] == list(range(len(note)))
        return len(note)

    run = kit.run(flow(loop("all", do=[wait_for("go"), note, spoil], until=lambda spoil: spoil == 99, max_rounds=99)))
    for _ in range(50):
        fetched.clear(), loaded.clear()
        run.signal("go")
    assert run.output("spoil@50") == 50
    assert len(fetched) < 5 and len(loaded) < 30


@step
def pile() -> list[int]:
    return list(range(PILE))


@step
def tidy() -> None:
    pass


ITEMS = {
    "wait": wait_for("go"),
    "guard": guard("careful", do=[wait_for("go")], fallback=[tidy]),
    "workflow": Workflow("inner", steps=[wait_for("go")]),
}


@pytest.fixture
def wide_run(kit, monkeypatch, request):
    monkeypatch.setattr(stopping, "MANY_ROWS", PILE // 2)
    return kit.run(flow(pile, each("items", over="pile", do=[ITEMS[request.param]], limit=PILE)))


@pytest.mark.parametrize("wide_run", ITEMS, indirect=True)
def test_a_wide_cancel_loads_its_rows_once_in_a_few_queries(kit, wide_run):
    views = []

    def cancel(view):
        views.append(view)
        view.run.state.has_unsettled = True  # Each sub-workflow then asks for its own unsettled actions.
        cancels.cancel(view, wait=False, by="me")
        planner.proceed(view)

    kit.ledger.transact(wide_run.id, cancel)
    assert wide_run.status() == "cancelled"
    is_flat = len(wide_run.nodes("items[0]/")) == 1  # Such items are twins, which are not loaded at all.
    assert sum(len(view) > PILE for view in views) == (0 if is_flat else 1)
    assert sum(view.reads for view in views) < 12
    assert gc.isenabled()


@pytest.mark.parametrize("wide_run", ["wait"], indirect=True)
def test_a_wide_cancel_outlasts_a_rival_writer_and_the_limit_on_a_silent_transaction(kit, wide_run, monkeypatch):
    monkeypatch.setattr(database, "BEGIN", database.BEGIN.replace(b"'5s'", b"'300ms'"))
    give_up = stopping.unknowns.give_up

    def slowly(view, node):
        if node.path == "items[0]/go":
            kit.ledger.db.query(
                """UPDATE ledgerflow.runs SET rev = rev + 1
                WHERE id IN (SELECT id FROM ledgerflow.runs FOR NO KEY UPDATE SKIP LOCKED)"""
            )
            kit.ledger.db.query("SELECT pg_sleep(0.5)")
        give_up(view, node)

    monkeypatch.setattr(stopping.unknowns, "give_up", slowly)
    wide_run.cancel()
    assert wide_run.status() == "cancelled"
