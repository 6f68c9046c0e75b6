"""A node's line in `ledgerflow show`."""

from ledgerflow import sleep
from ledgerflow.cli import display
from tests.support.helpers import flow


def test_it_shows_a_detail_that_a_new_kind_adds(kit):
    state = kit.run(flow(sleep("nap", 100))).state()
    state["nodes"][0]["details"] |= {"times_asked": 3, "overdue": True, "misses": 0}
    assert "times asked 3, overdue\x1b" in display.node_lines(state)[0]
