"""The test kit's clock, and what it refuses to replace."""

import pytest

from ledgerflow import Client, LedgerflowError, sleep, wait_for
from tests.support.helpers import flow, node


def test_advance_reaches_the_last_of_several_waits_and_goes_no_further(kit):
    run = kit.run(flow(*(sleep(f"nap{n}", 100) for n in range(4))))
    kit.advance(300)
    assert [one["status"] for one in run.state()["nodes"]] == ["succeeded"] * 3 + ["waiting"]


def test_replacing_a_node_whose_kind_cannot_be_replaced_says_so(kit):
    kit.replace("go", 1)
    with pytest.raises(LedgerflowError, match="'go' cannot be replaced, as no wait_for node can"):
        kit.run(flow(wait_for("go")))


def test_another_client_can_reach_the_ledger(kit):
    run = kit.run(flow(node("one", lambda: 1)))
    with Client(kit.database_url) as client:
        assert client.run(run.id).result() == 1
