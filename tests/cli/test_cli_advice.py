"""`show` suggests only what the engine would take, and operators can reach the nodes that are set aside."""

import shlex

import pytest

from ledgerflow import Budget, InvalidInput, Workflow, job, llm, sleep, use
from tests.apps import service, stale
from tests.models.test_set_aside import refusing
from tests.support.command import Command


@pytest.fixture
def command(kit, ledgerflow_database_url):
    return Command(ledgerflow_database_url)


def suggested(command, run):
    """The arguments of each command that `show` suggests, by its verb."""
    lines = [line for line in command("show", run.id).stdout.splitlines() if line.startswith("  ledgerflow ")]
    return {arguments[1]: arguments[1:] for arguments in (shlex.split(line, comments=True) for line in lines)}


@pytest.mark.parametrize("cancel", [None, lambda: None], ids=["without", "with"])
def test_a_cancel_is_suggested_only_for_a_job_that_has_one_and_only_once(kit, command, cancel):
    run = kit.run(Workflow("remote", steps=[job("build", submit=lambda: "id", poll=lambda: None, cancel=cancel)]))
    advice = suggested(command, run)
    assert list(advice) == (["request-cancel", "stop-waiting"] if cancel else ["stop-waiting"])
    command(*next(iter(advice.values())))
    assert "request-cancel" not in suggested(command, run)


@llm
def draft() -> str:
    return "Write."


@pytest.mark.parametrize("budget", [Budget(requests=0), Budget(requests=5, tokens=1)], ids=["requests", "tokens"])
@pytest.mark.parametrize("on_node", [True, False])
def test_the_suggested_budget_lets_the_run_go_on(kit, command, budget, on_node):
    kit.model("done")
    steps, options = ([use(draft, budget=budget)], {}) if on_node else ([draft], {"budget": budget})
    run = kit.run(Workflow("thrifty", steps=steps, **options))
    command(*suggested(command, run)["retry"])
    assert run.result() == "done"


def test_a_fork_is_suggested_in_place_of_a_retry_only_while_it_could_act(kit, command):
    run = kit.run(Workflow("booking", steps=[service.broken, sleep("pause", 60), service.book]))
    kit.replace(service.broken, "mended")
    fork = run.fork("broken")
    assert suggested(command, run) == {"show": ["show", fork.id]}
    fork.cancel()
    assert "retry" in suggested(command, run)


def test_a_rollback_that_is_waited_for_succeeds_and_names_what_a_fork_leaves(kit, command):
    run = kit.run(Workflow("booking", steps=[service.book, service.broken]))
    kit.replace(service.broken, "mended")
    fork = run.fork("broken")
    kit.drain()
    said = command("rollback", fork.id, "--wait").stdout
    assert f"It was rolled back. Actions that it reused were not undone: roll back run {run.id}" in said


@pytest.mark.parametrize("no", [0, "false", ""])
def test_only_a_bool_says_whether_an_action_happened(kit, no):
    run = kit.run(Workflow("paying", steps=[service.pay]))
    with pytest.raises(InvalidInput, match="happened= takes True or False"):
        run.resolve("pay", happened=no)
    with pytest.raises(InvalidInput, match="wait_for_jobs= takes True or False"):
        run.cancel(wait_for_jobs=no)
    assert run.controls("pay") == {"pay": ["resolve"]}


def test_nodes_that_are_set_aside_are_listed_and_retried(kit, command):
    assert command("set-aside", "list").stdout == "No node is set aside.\n"
    run = kit.run(stale.nap)
    with refusing(kit.ledger.db, run):
        kit.advance(61)
    assert command("set-aside", "list").stdout.startswith(f"{run.id}  'pause' is set aside")
    assert [one["path"] for one in command.json("set-aside", "list")] == ["pause"]
    assert command.json(*suggested(command, run)["set-aside"]) == {"due": 1}
    kit.advance(0)
    assert (run.wait(), command.json("set-aside", "list")) == ("completed", [])
