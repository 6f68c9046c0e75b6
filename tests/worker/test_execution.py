"""One attempt cannot change another: contexts, task groups, what an action started, and shared resources."""

import asyncio
import contextvars
import decimal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import anyio
import pytest

from ledgerflow import Cancelled, Done, Fail, Hooks, NotDone, Resource, Retry, Workflow, action, step
from ledgerflow.testing.kit import Kit
from ledgerflow.worker.execution import event_loop, resources, spawned, stalls
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.telemetry import observe
from tests.support.cluster import until

tenant = contextvars.ContextVar("tenant", default="nobody")


def soil():
    tenant.set("acme")
    decimal.getcontext().prec = 3


def seen() -> list[str]:
    return [tenant.get(), str(decimal.Decimal("1234.56") + 1)]


def soiling(where):
    async def soil_async(*_):
        soil()

    def own(_: Annotated[None, Resource(soil)]) -> None: ...
    def shared(_: Annotated[None, Resource(soil, shared=True)]) -> None: ...
    async def on_loop() -> None:
        await asyncio.create_task(soil_async())

    functions = {"def": soil, "async def": on_loop, "resource": own, "shared resource": shared}
    hooks = {"hook": [Hooks(after=lambda call: soil())], "async hook": [Hooks(before=soil_async)]}
    return Workflow("soiling", steps=[step(functions.get(where, seen))], hooks=hooks.get(where, []))


@pytest.mark.parametrize("where", ["def", "async def", "resource", "shared resource", "hook", "async hook"])
def test_context_that_an_attempt_sets_reaches_neither_a_later_one_nor_the_test(kit, where):
    async def seen_async() -> list[str]:
        return seen()

    before = seen()
    kit.run(soiling(where)).result()
    later = [kit.run(Workflow(one.__name__, steps=[step(one)])).result() for one in (seen, seen_async)]
    assert [before, *later, seen()] == [["nobody", "1235.56"]] * 4


def test_the_kit_gives_attempts_the_context_of_the_test(kit):
    def run():
        soil()
        return kit.run(Workflow("reads", steps=[step(seen)])).result()

    assert contextvars.Context().run(run) == ["acme", "1.24E+3"]


def test_an_async_resource_can_reset_the_variable_that_it_set(kit):
    async def session():
        token = tenant.set("acme")
        yield "open"
        tenant.reset(token)

    @step
    def use(db: Annotated[str, Resource(session)]) -> str:
        return db

    assert kit.run(Workflow("uses", steps=[use])).result() == "open"


async def raises(error):
    raise error


async def together(*work):
    async with asyncio.TaskGroup() as group:
        for one in work:
            group.create_task(one)


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("how", [asyncio.create_task, together])
def test_an_exit_in_a_child_task_fails_only_its_own_node(kit, how, error):
    @step(retry=Retry(attempts=1))
    async def exits() -> None:
        await how(raises(error()))

    run = kit.run(Workflow("exits", steps=[exits]))
    assert (run.reason, run.node("exits")["error"]["type"]) == ("error", error.__name__)


def test_the_loop_outlives_an_exit_in_a_callback_and_a_call_of_stop(kit):
    @step
    async def meddles() -> str:
        loop = asyncio.get_running_loop()
        for callback in (sys.exit, loop.stop):
            loop.call_soon(callback)
            await asyncio.sleep(0.01)
        return "fine"

    assert kit.run(Workflow("meddles", steps=[meddles])).result() == "fine"


async def succeeds(): ...


def declined():
    return raises(Fail("declined"))


async def fails_in_the_body_of_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.sleep(60))
        await declined()


async def fails_after_earlier_tasks():
    await together(asyncio.sleep(0), asyncio.sleep(0))
    await asyncio.wait_for(declined(), 60)


async def fails_after_cancelling_its_own_task():
    asyncio.create_task(asyncio.sleep(60)).cancel()
    await declined()


async def fails_while_its_thread_runs():
    asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.1)
    await declined()


async def overrules_its_tasks():
    try:
        await together(declined(), asyncio.sleep(60))
    except* Fail:
        pass
    raise Fail("declined")


CLEAR = {
    "alone in a group": lambda: together(declined()),
    "nested": lambda: together(together(declined())),
    "every task fails": lambda: together(declined(), declined()),
    "after earlier tasks": fails_after_earlier_tasks,
    "after cancelling its own task": fails_after_cancelling_its_own_task,
    "raised anew by the action": overrules_its_tasks,
}
UNCLEAR = {
    "beside a cancelled task": lambda: together(asyncio.sleep(60), declined()),
    "beside a failed task": lambda: together(raises(OSError()), declined()),
    "beside a finished task": lambda: together(succeeds(), declined()),
    "nested beside a task": lambda: together(together(asyncio.sleep(60), declined())),
    "in the body of a group": fails_in_the_body_of_a_group,
    "gathered": lambda: asyncio.gather(asyncio.sleep(0.1), declined()),
    "while its thread runs": fails_while_its_thread_runs,
}


@pytest.mark.parametrize("kind", [step, action])
@pytest.mark.parametrize("case", [*CLEAR, *UNCLEAR])
def test_fail_keeps_its_meaning_unless_another_task_of_an_action_may_have_acted(kit, kind, case):
    @kind
    async def charge() -> None:
        await (CLEAR | UNCLEAR)[case]()

    node = kit.run(Workflow("charges", steps=[charge])).node("charge")
    expected = ("unknown", "error") if kind is action and case in UNCLEAR else ("failed", "declined")
    assert (node["status"], node["error"]["code"], node["attempts"]) == (*expected, 1)


def test_fail_from_a_task_group_on_an_actions_own_loop_proves_nothing(kit):
    @action
    def charge() -> None:
        asyncio.run(together(asyncio.sleep(60), declined()))

    assert kit.run(Workflow("charges", steps=[charge])).node("charge")["status"] == "unknown"


def test_cancelled_keeps_its_meaning_in_a_task_group(kit):
    @step
    async def stops() -> None:
        await together(asyncio.sleep(60), raises(Cancelled()))

    run = kit.run(Workflow("stops", steps=[stops]))
    assert (run.reason, run.node("stops")["attempts"]) == ("cancelled", 1)


async def in_a_program(folder):
    program = await asyncio.create_subprocess_shell("sleep 0.3; echo >> paid", cwd=folder)
    await program.wait()


def pay_slowly(folder):
    time.sleep(0.3)
    with open(folder / "paid", "a") as file:
        file.write("\n")


async def pay_after_a_pause(folder):
    await asyncio.sleep(0.2)
    await asyncio.to_thread(pay_slowly, folder)


OUTLIVING = {
    "to_thread": lambda folder: asyncio.to_thread(pay_slowly, folder),
    "own executor": lambda folder: asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), pay_slowly, folder),
    "anyio": lambda folder: anyio.to_thread.run_sync(pay_slowly, folder, abandon_on_cancel=True),
    "shielded task": lambda folder: asyncio.shield(pay_after_a_pause(folder)),
    "program": in_a_program,
}


@pytest.mark.parametrize("how", OUTLIVING)
def test_an_action_is_not_reconciled_while_work_that_it_started_still_runs(kit, tmp_path, how):
    @action(reconcile=lambda: Done("found") if (tmp_path / "paid").exists() else NotDone)
    async def pay() -> str:
        await asyncio.wait_for(OUTLIVING[how](tmp_path), 0.1)
        return "returned"

    run = kit.run(Workflow("pays", steps=[pay]))
    assert (run.result(), run.node("pay")["attempts"], (tmp_path / "paid").read_text()) == ("found", 1, "\n")


def test_a_task_that_goes_on_is_left_alone_and_keeps_the_action_from_running_again(kit, monkeypatch):
    monkeypatch.setattr(spawned, "WAIT_SECONDS", 0.1)
    keep_alive = []

    @action(reconcile=lambda: NotDone)
    async def pay() -> None:
        keep_alive.append(asyncio.create_task(asyncio.sleep(60)))
        raise OSError

    run = kit.run(Workflow("pays", steps=[pay]))
    assert (run.node("pay")["status"], [task.done() for task in keep_alive]) == ("unknown", [False])


def attempt_at(kit, node):
    kit.start(Workflow(node.name, steps=[node]))
    (row,) = kit.take()
    return Attempt(kit.host, kit.claim(row))


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_one_attempt_cannot_use_up_the_threads_of_another(kit, to_thread):
    asked, release = threading.Event(), threading.Event()

    @step
    async def greedy() -> None:
        waits = asyncio.gather(*(to_thread(release.wait, 60) for _ in range(50)))
        await asyncio.sleep(0.05)
        asked.set()
        await waits

    @step
    async def modest() -> bool:
        return await to_thread(release.is_set)

    with ThreadPoolExecutor() as pool:
        pool.submit(observe.execute, attempt_at(kit, greedy))
        assert asked.wait(60)
        try:
            assert kit.run(Workflow("modest", steps=[modest])).result() is False
        finally:
            release.set()


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("how", [lambda work: work, together, lambda work: together(asyncio.wait_for(work, 60))])
def test_an_action_that_the_loop_held_up_does_not_go_on_after_its_timeout(kit, how, idempotent):
    kit.host.enforces_timeouts = True
    steps, wake = [], asyncio.Event()

    async def two_steps():
        steps.append("reserved")
        await wake.wait()
        steps.append("charged")

    @action(idempotent=idempotent)
    async def pay() -> None:
        await how(two_steps())

    def stall():
        wake.set()
        kit.ledger.db.skew += 10**6

    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(observe.execute, attempt_at(kit, pay))
        until(lambda: steps)
        event_loop.get("async").call_soon_threadsafe(stall)
    assert (outcome.result().code, steps) == ("timeout", ["reserved"])


def test_an_action_that_blocked_past_its_timeout_starts_no_thread_except_to_clean_up(kit):
    kit.host.enforces_timeouts = True
    steps = []

    @action
    async def pay() -> None:
        kit.ledger.db.skew += 10**6
        try:
            await asyncio.to_thread(steps.append, "charged")
        finally:
            await asyncio.to_thread(steps.append, "cleaned up")

    assert (observe.execute(attempt_at(kit, pay)).code, steps) == ("timeout", ["cleaned up"])


@pytest.mark.parametrize("idempotent", [False, True])
def test_an_action_that_waited_for_the_loop_does_not_begin_after_its_timeout(kit, idempotent):
    kit.host.enforces_timeouts = True
    began, unblock = [], threading.Event()

    @action(idempotent=idempotent)
    async def pay() -> None:
        began.append(True)

    attempt = attempt_at(kit, pay)
    event_loop.get("async").call_soon_threadsafe(unblock.wait, 60)
    with ThreadPoolExecutor() as pool:
        pool.submit(observe.execute, attempt)
        until(lambda: attempt.spawned)
        kit.ledger.db.skew += 10**6
        unblock.set()
    event_loop.Running(lambda: asyncio.sleep(0)).result()
    assert began == []


def test_shared_resources_are_closed_with_the_kit_though_one_hangs_and_one_fails(
    ledgerflow_database_url, monkeypatch, caplog
):
    monkeypatch.setattr(resources, "CLOSE_SECONDS", 1)
    closed, release = [], threading.Event()

    def hangs():
        yield
        release.wait(60)

    def fails():
        yield
        raise OSError

    async def pool():
        yield
        closed.append("pool")

    @step
    def use(
        a: Annotated[None, Resource(hangs, shared=True)],
        b: Annotated[None, Resource(pool, shared=True)],
        c: Annotated[None, Resource(fails, shared=True)],
    ) -> list[str]:
        return closed

    with Kit(ledgerflow_database_url) as kit:
        assert [kit.run(Workflow("uses", steps=[use])).result() for _ in range(2)] == [[], []]
    release.set()
    assert closed == ["pool"]
    assert "hangs did not close" in caplog.text and "fails failed to close" in caplog.text


def test_a_slow_import_stalls_the_loop_but_is_not_held_against_the_node(kit, tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import sys\nsys.modules['slow_module_gate'].wait(60)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "slow_module_gate", gate := threading.Event())

    @step
    async def imports() -> None:
        __import__("slow_module")

    watch = stalls.Stalls()
    with ThreadPoolExecutor() as pool:
        pool.submit(observe.execute, attempt_at(kit, imports))
        until(lambda: watch.check() or watch.since)
        for _ in range(stalls.STALLED_CHECKS):
            watch.check()
        gate.set()
    assert watch.names == set()
