"""Nothing goes on as if an unclear attempt at an idempotent action had not happened."""

import pytest

from ledgerflow import (
    BuildError,
    Cancelled,
    Done,
    Fail,
    InvalidState,
    NotDone,
    Retry,
    Unknown,
    Workflow,
    action,
    each,
    finish,
    first,
    guard,
    job,
    parallel,
    use,
    wait_for,
)
from ledgerflow.orchestrator.deploys import compatibility
from ledgerflow.orchestrator.engine.outcomes import Released, TimedOut
from tests.support.helpers import fail, flow, node, run_one, statuses
from tests.support.staging import claim_next, finish as finish_attempt


class Bank:
    """Its first calls raise these errors, and the others succeed."""

    def __init__(self, *errors, **options):
        self.errors, self.keys, self.refunds = list(errors), [], []

        def refund(charge: str) -> None:
            self.refunds.append(charge)

        @action(**{"idempotent": True, "compensate": refund, "retry": Retry(2), **options})
        def charge(ctx) -> str:
            self.keys.append(ctx.idempotency_key)
            if self.errors:
                raise self.errors.pop(0)
            return f"charge {len(self.keys)}"

        self.charge = charge


LOST = [TimeoutError("No reply.")] * 2


def with_fallback(charge):
    return flow(guard("pay", do=charge, fallback=node("debit", lambda: "debited")))


@pytest.mark.parametrize("second", [TimeoutError(), Fail("declined"), Cancelled()], ids=repr)
@pytest.mark.parametrize(
    ("settle", "result"),
    [
        (lambda run: run.resolve("charge", output="seen"), "seen"),
        (lambda run: run.resolve("charge", happened=False), "debited"),
        (lambda run: run.retry("charge"), "charge 3"),
    ],
    ids=["happened", "did not", "try again"],
)
def test_a_fallback_waits_until_the_charge_is_settled(kit, second, settle, result):
    bank = Bank(LOST[0], second)
    run = kit.run(with_fallback(bank.charge))
    (unknown,) = kit.client.unknowns()
    assert "No reply" in f"{unknown['error']} {unknown['details']}" or isinstance(second, TimeoutError)
    assert (run.status(), run.node("charge")["repairs"]) == ("waiting_human", ["retry"])
    settle(run)
    assert (run.result(), len(set(bank.keys))) == (result, 1)


@pytest.mark.parametrize(("errors", "options"), [([Fail("declined")], {}), (LOST, {"harmless": True})])
def test_a_clear_failure_or_a_harmless_action_falls_back_at_once(kit, errors, options):
    assert kit.run(with_fallback(Bank(*errors, **options).charge)).result() == "debited"


def test_harmless_is_checked():
    for options, message in [({"harmless": "no"}, "True or False"), ({"harmless": True, "reconcile": fail}, "never")]:
        with pytest.raises(BuildError, match=message):
            flow(Bank(**options).charge)


def test_an_output_that_is_refused_shows_that_it_acted(kit):
    kit.replace("charge", 5)
    assert statuses(kit.run(with_fallback(Bank().charge)))["charge"] == "unknown"


@pytest.mark.parametrize(("verdict", "status"), [(Done("x"), "succeeded"), (NotDone, "failed"), (Unknown, "unknown")])
def test_reconcile_is_asked_once_the_attempts_are_used(kit, verdict, status):
    run = kit.run(with_fallback(Bank(*LOST, reconcile=lambda: verdict).charge))
    assert statuses(run)["charge"] == status


def test_an_error_is_not_collected(kit):
    run = kit.run(flow(each("all", over=lambda: [1, 2], do=Bank(*LOST, retry=Retry(1)).charge, on_error="collect")))
    run.resolve("all[0]/charge", output="seen")
    run.resolve("all[1]/charge", happened=False)
    assert [item["ok"] for item in run.result()] == [True, False]


@pytest.mark.parametrize("as_job", [False, True])
def test_a_run_that_simply_fails_can_be_retried_but_not_passed_over(kit, as_job):
    bank = Bank(*LOST)
    element = job("build", submit=bank.charge, poll=lambda job_id: job_id) if as_job else bank.charge
    run, name = kit.run(flow(element)), element.name
    assert (run.status(), run.reason) == ("failed", "error")
    for refused in (lambda: run.skip(name), lambda: run.supply(name, "x"), lambda: run.fork(name)):
        with pytest.raises(InvalidState, match="may have taken effect"):
            refused()
    run.retry()
    kit.advance(5)
    assert (run.result(), len(set(bank.keys))) == ("charge 3", 1)


def test_a_failed_action_can_be_resolved(kit):
    paid, unpaid = (kit.run(flow(Bank(*LOST).charge)) for _ in range(2))
    assert paid.node("charge")["repairs"] == ["retry", "resolve"]
    paid.resolve("charge", output="seen")
    unpaid.resolve("charge", happened=False)
    assert (paid.result(), unpaid.status()) == ("seen", "failed")
    unpaid.skip("charge")
    assert unpaid.status() == "completed"


@pytest.mark.parametrize("how", ["manual", "auto"])
@pytest.mark.parametrize(("verdict", "refunds"), [({"output": "seen"}, ["seen"]), ({"happened": False}, [])])
def test_a_rollback_first_finds_out_what_happened(kit, how, verdict, refunds):
    bank = Bank(*LOST)
    run = kit.run(flow(bank.charge, node("ship"), options={"rollback": how}))
    if how == "manual":
        run.rollback()
    assert (run.status(), run.state()["rollback"]) == ("waiting_human", "running")
    run.resolve("charge", **verdict)
    assert (run.status(), run.state()["rollback"], bank.refunds) == ("failed", "done", refunds)
    assert "ship" not in run.path


@pytest.mark.parametrize("second", [None, Released(), "raises Cancelled"])
def test_a_cancel_between_or_during_attempts_waits_for_the_truth(kit, second):
    bank = Bank(LOST[0], Cancelled())
    run = kit.start(flow(bank.charge))
    run_one(kit)
    claim = second and claim_next(kit)
    kit.client.run(run.id).cancel()
    if claim:
        kit.report(claim, second if isinstance(second, Released) else kit.execute(claim))
    assert (run.wait(), run.node("charge")["repairs"]) == ("waiting_human", [])
    run.resolve("charge", output="seen")
    assert run.status() == "cancelled"
    run.rollback()
    assert bank.refunds == ["seen"]


@pytest.mark.parametrize(("stop", "status"), [("cancel", "cancelled"), ("finish", "completed")])
def test_a_cancel_or_a_finish_does_not_hide_a_failure_in_another_branch(kit, stop, status):
    run = kit.run(flow(parallel(Bank(*LOST).charge, [wait_for("go"), finish("done", output=1)])))
    assert statuses(run)["charge"] == "failed"
    run.cancel() if stop == "cancel" else run.signal("go")
    assert (run.status(), statuses(run)["charge"]) == ("waiting_human", "unknown")
    run.resolve("charge", happened=False)
    assert run.status() == status


def test_a_submission_that_loses_a_race_is_settled(kit):
    build = job("build", submit=Bank(*LOST).charge, poll=lambda job_id: None)
    run = kit.start(flow(first("race", cases={"built": build, "told": wait_for("go")})))
    run_one(kit)
    run.signal("go")
    assert run.status() == "waiting_human"
    run.resolve("build.submit", happened=False)
    assert run.status() == "completed"


def test_an_unclear_compensation_cannot_be_skipped(kit):
    run = kit.run(flow(use(action(lambda: 1, compensate=Bank(*LOST).charge), name="book")))
    run.rollback()
    with pytest.raises(InvalidState, match="may have taken effect"):
        run.skip("book.compensate")
    run.resolve("book.compensate", output="seen")
    assert run.state()["rollback"] == "done"


def test_a_deploy_cannot_add_a_handler_around_an_unsettled_failure(kit):
    def version(**lists):
        return flow(guard("pay", do=parallel(Bank(*LOST).charge, wait_for("go")), always=node("tidy"), **lists))

    old, new = version(), version(fallback=[])
    run = kit.run(old)
    at = kit.ledger.transact(run.id, lambda view: compatibility.position(view.run, view.select("true", bool)))
    assert "may have taken effect" in compatibility.problem(old.graph, new.graph, at)


def abandon(kit, workflow, outcome):
    run = kit.start(workflow)
    claim = claim_next(kit)
    kit.report(claim, outcome)
    kit.drain()
    return run, claim


@pytest.mark.parametrize(("late", "result"), [(None, "charge 2"), (Released(), "debited")])
def test_not_done_counts_only_once_every_attempt_is_over(kit, late, result):
    bank = Bank(Fail("busy"), reconcile=lambda: NotDone)
    run, claim = abandon(kit, with_fallback(bank.charge), TimedOut())
    assert run.status() == "waiting_human"
    kit.report(claim, late or kit.execute(claim))
    assert run.result() == result


def test_a_late_result_of_a_failed_run_is_known_to_its_rollback(kit):
    bank = Bank(retry=Retry(1))
    run, claim = abandon(kit, flow(bank.charge), TimedOut())
    finish_attempt(kit, claim)
    with pytest.raises(InvalidState, match="did happen"):
        run.resolve("charge", happened=False)
    run.rollback()
    assert bank.refunds == ["charge 1"]


@pytest.mark.parametrize("idempotent", [True, False])
def test_nobody_can_say_it_did_not_happen_while_its_attempt_is_known_to_run(kit, idempotent):
    run, _ = abandon(kit, with_fallback(Bank(idempotent=idempotent, retry=Retry(1)).charge), TimedOut())
    kit.ledger.db.query(
        "INSERT INTO ledgerflow.processes (id, role, host, pid, concurrency, identity, routes, started_at, seen_at,"
        " status) VALUES ('kit', 'worker', 'here', 1, 1, '{}', '{}', now(), now(), 'alive')"
    )
    with pytest.raises(InvalidState, match="still running on worker kit"):
        run.resolve("charge", happened=False)
    kit.ledger.db.query("UPDATE ledgerflow.processes SET status = 'exited'")
    run.resolve("charge", happened=False)
    assert run.status() == "completed"


@pytest.mark.parametrize("wakes", ["before the rollback", "after it"])
@pytest.mark.parametrize(("idempotent", "refunds"), [(True, ["charge 1"]), (False, ["charge 1", "charge 2"])])
def test_an_effect_that_a_person_denied_is_still_undone(kit, wakes, idempotent, refunds):
    bank = Bank(idempotent=idempotent, retry=Retry(1))
    other = use(action(lambda: 1, compensate=lambda: None), name="book")
    run, claim = abandon(kit, Workflow("sale", steps=[guard("pay", do=bank.charge, fallback=[]), other]), TimedOut())
    run.resolve("charge", happened=False)
    if wakes == "after it":
        run.rollback()
    finish_attempt(kit, claim)
    if wakes != "after it":
        run.rollback()
    assert (run.wait(), run.node("charge")["details"]["late_results"]) == ("cancelled", 1)
    assert (run.state()["rollback"], sorted(bank.refunds)) == ("done", refunds)


def test_a_run_is_not_rolled_back_from_under_a_fork_that_reuses_its_actions(kit):
    bank = Bank()
    run = kit.run(flow(bank.charge, node("ship")))
    run.fork("charge")
    child = run.fork("ship")
    grandchild = child.fork("ship")
    for fork in (child, grandchild):
        with pytest.raises(InvalidState, match=f"{fork.id} is a fork that relies"):
            run.rollback()
        fork.rollback()
    run.rollback()
    assert bank.refunds == ["charge 1"]


def test_a_failed_fork_cannot_go_on_once_its_source_is_rolled_back(kit):
    run = kit.run(flow(Bank().charge, node("ship", fail)))
    fork = run.fork("ship")
    run.rollback()
    for go_on in (fork.retry, lambda: fork.skip("ship"), lambda: fork.fork("ship")):
        with pytest.raises(InvalidState, match="'charge', which this fork reused, no longer holds"):
            go_on()
