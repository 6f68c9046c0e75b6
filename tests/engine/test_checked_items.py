"""Every item of an `each` holds a value that no worker has checked yet."""

from typing import Annotated

from pydantic import AfterValidator

from ledgerflow import ask, each, wait_for
from tests.support.helpers import flow, impatient

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


def start(kit, body):
    run = kit.run(flow(each("all", over="rows", do=[body], limit=2), rows=list[int]), {"rows": [0] * 4})
    kit.client.session.verdicts.seconds = 0
    return impatient(kit, run)


def test_signals_reach_one_item_each_in_order(kit):
    run = start(kit, wait_for("paid", payload=Cents))
    assert [run.signal("paid", dollars) for dollars in (1, 2, 3, 4)] == ["checking"] * 4
    kit.drain()
    assert run.result(0) == [100, 200, 300, 400]


def test_answers_are_checked_though_the_items_exceed_the_limit(kit):
    run = start(kit, ask("price", output=Cents))
    assert [question.answer(1) for question in run.approvals()] == ["checking"] * 4
    kit.drain()
    assert run.result(0) == [100] * 4
