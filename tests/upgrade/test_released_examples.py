"""The manual and the examples of release 0.1.0, with the tests that it had for them, pass on today's code."""

import subprocess
import sys

import pytest

from tests.support.cluster import ROOT

RELEASE = "94b274f"
TESTS = ["tests/test_docs.py", "tests/test_tutorial.py", "tests/test_examples.py"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_they_still_pass(tmp_path):
    wanted = ["README.md", "docs", "examples", "tests/__init__.py", *TESTS]
    archive = subprocess.check_output(["git", "archive", RELEASE, *wanted], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=tmp_path, check=True)
    (tmp_path / "tests/cluster.py").write_text("import pathlib\nROOT = pathlib.Path(__file__).parents[1]\n")
    argv = [sys.executable, "-m", "pytest", "-q", "-k", "not links_resolve", *TESTS]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-10_000:] + done.stderr
