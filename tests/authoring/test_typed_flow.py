import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.authoring import typed_flow

ROOT = Path(__file__).parents[2]


def test_it_runs(kit):
    run = kit.run(typed_flow.order, {"customer": "Ana", "lines": [{"price": 5}, {"price": 0}, {"price": 6}]})
    run.reject(), run.approve()
    kit.advance(10)
    run.signal("delivery", "door")
    assert run.result() == "Ana! 10 door"
    assert kit.run(typed_flow.order, {"customer": "Bo", "lines": []}).result() == "No lines."


def test_another_process_builds_the_same_version():
    code = "from tests.authoring.typed_flow import order; print(order.graph.version)"
    version = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert version.decode().strip() == typed_flow.order.graph.version


@pytest.mark.slow
def test_it_passes_strict_type_checking(tmp_path):
    command = ["mypy", "--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}", typed_flow.__file__]
    checked = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
