"""A selection means the runs that its user meant: those that were counted, by filters that were understood."""

import contextlib
from datetime import date

import pytest

from ledgerflow import Budget, Workflow, approval, llm, wait_for
from ledgerflow.common.errors import InvalidInput, LedgerflowError
from ledgerflow.models.ledger import set_aside
from ledgerflow.models.stores.processes import Lease
from tests.support.command import Command
from tests.support.helpers import flow


@llm()
def reply() -> str:
    return "Say hello."


@pytest.mark.parametrize(
    ("filters", "last"),
    [({"status": "waiting_human"}, approval("ok", of="go")), ({"reason": "over_budget"}, reply)],
    ids=["status", "reason"],
)
def test_a_cancel_leaves_an_older_run_that_came_to_match_after_the_count(kit, filters, last):
    waits = Workflow("waits", steps=[wait_for("go", payload=int), last], budget=Budget(requests=0, per="day"))
    older, counted = kit.run(waits), kit.run(waits)
    counted.signal("go", 1)
    runs = kit.client.select(**filters)
    plan = runs.preview("cancel")
    older.signal("go", 1)
    assert (plan.eligible, runs.count()) == (1, 2)

    report = runs.cancel(shown=plan.shown)
    assert [(one.code, one.example) for one in report.left] == [("changed", older.id)]
    assert (counted.status(), list(runs)) == ("cancelled", [older])
    assert runs.cancel().done == 1


def test_a_cancel_of_paused_runs_leaves_a_workflow_that_was_paused_after_the_count(kit):
    older, counted = (kit.run(Workflow(name, steps=[wait_for("go")])) for name in ("one", "two"))
    counted.pause()
    runs = kit.client.select(reason="paused")
    plan = runs.preview("cancel")
    kit.client.pause(workflow="one")
    assert runs.cancel(shown=plan.shown).done == 1
    assert (older.status(), counted.status()) == ("waiting", "cancelled")


@pytest.mark.parametrize("reason", ["set_aside", "no_compatible_worker"])
def test_a_cancel_leaves_an_older_run_that_got_stuck_after_the_count(kit, reason):
    older, counted = (kit.start(Workflow(name, steps=[reply])) for name in ("one", "two"))
    workers = {}
    for run in (older, counted):
        workers[run] = Lease(kit.database_url, "worker", routes={f"{run.graph().version}:default": "queue"})
        workers[run].renew()

    def get_stuck(run):
        with contextlib.closing(workers[run].db):
            if reason == "set_aside":
                set_aside.add(kit.ledger.db, run.id, "reply", "start it", ValueError("No."))
            else:
                workers[run].release()

    get_stuck(counted)
    runs = kit.client.select(reason=reason)
    plan = runs.preview("cancel")
    get_stuck(older)
    assert (plan.eligible, runs.count()) == (1, 2)
    assert runs.cancel(shown=plan.shown).done == 1
    assert (counted.status(), list(runs)) == ("cancelled", [older])


def test_python_takes_the_times_that_the_command_takes(kit):
    kit.run(flow(wait_for("go")))
    for earlier in ("2h", "2001-12-24", "2001-12-24T09:00+01:00", date(2001, 12, 24)):
        assert (kit.client.select(since=earlier).count(), kit.client.select(until=earlier).count()) == (1, 0)
        assert kit.client.stats("flow", since=earlier)["runs"] == 1


@pytest.mark.parametrize("filters", [{"since": "soon"}, {"until": 20311224}, {"node": "docs[3]/draft"}])
def test_a_filter_that_could_match_nothing_says_what_it_takes(kit, filters):
    with pytest.raises(InvalidInput, match=r"such as 30m|not its path"):
        kit.client.select(**filters)


@pytest.mark.parametrize(("name", "typo"), [("workflow", "flwo"), ("batch", "deadbeefdead")])
def test_a_mistyped_name_does_not_pass_for_an_empty_selection(kit, tmp_path, name, typo):
    kit.run(flow(wait_for("go")))
    runs, path = kit.client.select(**{name: typo}), tmp_path / "out.csv"
    for act in (runs.retry, runs.cancel, runs.results, lambda: runs.preview("retry"), lambda: runs.save_results(path)):
        with pytest.raises(LedgerflowError, match=f"no {name} '{typo}'"):
            act()
    assert not path.exists()
    for listing in ("runs", "failures"):
        assert f"no {name} '{typo}'" in Command(kit.database_url)(listing, f"--{name}", typo).stderr


def test_an_addition_too_large_to_store_is_refused(kit):
    kit.run(Workflow("waits", steps=[reply], budget=Budget(requests=0, per="day", name="all")))
    with pytest.raises(InvalidInput, match="At most"):
        kit.client.add_budget("all", Budget(requests=10**30))
    with pytest.raises(InvalidInput, match="At most"):
        kit.client.select().retry(add_budget=Budget(requests=10**30))
