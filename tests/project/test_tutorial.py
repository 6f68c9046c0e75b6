"""The tutorial's own tests pass on the tutorial's workflow."""

import inspect
import sys
import types

from ledgerflow.testing.kit import Kit
from tests.project.test_docs import blocks
from tests.support.cluster import ROOT


def test_the_tutorials_tests_pass(ledgerflow_database_url, monkeypatch, tmp_path):
    page, flows, tests = ROOT / "docs/tutorial.md", types.ModuleType("flows"), {}
    monkeypatch.setitem(sys.modules, "flows", flows)
    exec(blocks(page, "python")[0], vars(flows))
    exec(blocks(page, "py")[-1], tests)
    found = [test for name, test in tests.items() if name.startswith("test_")]
    assert len(found) == 2
    for test in found:
        with Kit(ledgerflow_database_url) as kit:
            fixtures = {"kit": kit, "tmp_path": tmp_path, "monkeypatch": monkeypatch}
            test(*(fixtures[name] for name in inspect.signature(test).parameters))
