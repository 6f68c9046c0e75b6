"""A workflow keeps its `rollback`, `limit` and `tenant` where it is a step of another."""

import pytest
from pydantic import BaseModel

from ledgerflow import BuildError, Fail, InvalidState, Limit, Workflow, action, ask, each, guard, parallel, use
from tests.support.helpers import fail, flow, node, run_one, statuses


class Account(BaseModel):
    account: str


class Store:
    """`log` has each booking and release. What is in `broken` fails."""

    def __init__(self, *broken):
        self.log, self.broken = [], {"ship", *broken}
        steps = [self.book("seat"), self.book("van"), node("ship", lambda: self.do("ship"))]
        self.delivery = Workflow("delivery", steps=steps, rollback="auto")

    def do(self, what):
        if what in self.broken:
            raise Fail("broken")
        self.log.append(what)

    def book(self, name):
        return use(action(lambda: self.do(name), compensate=lambda: self.do(f"-{name}")), name=name)


def test_it_undoes_only_its_own_actions_and_each_once(kit):
    store = Store()
    run = kit.run(flow(store.book("order"), store.delivery))
    assert (run.reason, run.node("delivery")["details"]) == ("broken", {"rollback": "done"})
    assert store.log == ["order", "seat", "van", "-van", "-seat"]
    for refused in (run.retry, lambda: run.skip("delivery/ship")):
        with pytest.raises(InvalidState, match="'delivery' was rolled back"):
            refused()
    run.rollback()
    assert store.log[5:] == ["-order"]


def test_it_is_undone_before_a_fallback_and_in_each_item(kit):
    store = Store()
    item = guard("try", do=store.delivery, fallback=node("post", lambda: store.do("post")))
    assert kit.run(flow(each("all", over=lambda: [1, 2], do=item, limit=1))).status() == "completed"
    assert store.log == ["seat", "van", "-van", "-seat", "post"] * 2


@pytest.mark.parametrize("repair", ["retry", "rollback"])
def test_a_failed_compensation_is_not_forgotten(kit, repair):
    store = Store("-van")
    run = kit.run(flow(store.delivery))
    assert run.reason == "compensation_failed"
    store.broken.remove("-van")
    getattr(run, repair)()
    assert (run.status(), store.log) == ("failed", ["seat", "van", "-van", "-seat"])


def test_a_cancel_lets_its_rollback_finish(kit):
    store = Store()
    run = kit.start(flow(store.delivery))
    while "delivery/.rollback" not in statuses(run):
        run_one(kit)
    run.cancel()
    assert (run.status(), store.log[2:]) == ("cancelled", ["-van", "-seat"])


@pytest.mark.parametrize("path", ["delivery/ship", "beside"])
def test_a_fork_does_not_build_on_what_was_undone(kit, path):
    store = Store()
    run = kit.run(flow(parallel(store.delivery, node("beside"))))
    store.broken.clear()
    assert [one["name"] for one in run.repeated_by_fork(path)] == ["seat", "van"]
    assert run.fork(path).status() == "completed"
    assert store.log[4:] == ["seat", "van", "ship"]


def test_a_fork_after_a_handled_rollback_repeats_nothing(kit):
    store = Store()
    run = kit.run(flow(guard("try", do=store.delivery, fallback=[]), node("after")))
    assert (run.repeated_by_fork("after"), run.fork("after").status(), len(store.log)) == ([], "completed", 4)


def test_use_drops_an_option(kit):
    store = Store()
    kit.run(flow(use(store.delivery, rollback="manual")))
    assert store.log == ["seat", "van"]
    free = flow(use(Workflow("one", steps=[ask("go")], limit=1), limit=None))
    assert [kit.run(free).status() for _ in range(2)] == ["waiting_human"] * 2


def test_one_limit_counts_its_runs_and_its_uses_by_its_own_input(kit):
    one = Workflow("one", input=Account, steps=[ask("go")], limit=Limit(1, key="account"))
    alone = kit.run(one, {"account": "a"})
    run = kit.run(flow(each("all", over=lambda: ["a", "b", "b"], item="account", do=use(one, name="inner"))))
    assert [approval.path for approval in run.approvals()] == ["all[1]/inner/go"]
    alone.answer("yes")
    run.answer("yes", "all[1]/inner/go")
    assert sorted(approval.path for approval in run.approvals()) == ["all[0]/inner/go", "all[2]/inner/go"]
    assert run.node("all[0]/inner")["attempts"] == 1


@pytest.mark.parametrize("then", ["answer", "cancel"])
def test_a_repaired_sub_workflow_waits_for_its_place_again(kit, then):
    one = flow(Workflow("one", steps=[node("work", fail), ask("go")], limit=1), options={"limit": 5})
    repaired = kit.run(one)
    kit.replace("work", None)
    holder = kit.run(one)
    repaired.retry()
    assert statuses(repaired)["one/work"] == "waiting"
    if then == "cancel":
        repaired.cancel()
    holder.answer("yes")
    assert repaired.status() == ("cancelled" if then == "cancel" else "waiting_human")


def test_a_limit_that_would_wait_for_itself_is_refused():
    shared = Limit(1, name="erp")
    with pytest.raises(BuildError, match=r"use\(inner, limit=None\)"):
        flow(Workflow("inner", steps=[node("work")], limit=shared), options={"limit": shared})


@pytest.mark.parametrize(("tenant", "lines"), [(None, 2), ("mine", 1)])
def test_its_tenants_take_turns_unless_the_run_has_one(kit, tenant, lines):
    billing = Workflow("billing", input=Account, steps=[node("work")], tenant="account")
    kit.start(flow(each("all", over=lambda: ["a", "b", "b"], item="account", do=billing)), tenant=tenant)
    run_one(kit)
    for claim in [kit.claim(row) for row in kit.take()]:
        kit.report(claim, kit.execute(claim))
    assert len({row.fair_queue for row in kit.take()}) == lines
