"""A user's type checker sees our types from a project of their own, with ledgerflow installed as editable."""

import shutil
import subprocess
import sys

import pytest

from tests.project.test_demo import run
from tests.support.cluster import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PROGRAM = """\
from ledgerflow import AsyncClient, Client, documents


def paths(state: documents.State) -> list[str]:
    return [node["path"] for node in state["nodes"]]


paths(Client().run("id").state())
Client().ops.doctor()[0]["mesage"]


async def attempts(client: AsyncClient) -> str:
    return (await (await client.run("id")).node("draft"))["attempts"]
"""
WRONG_LINES = {"9", "13"}
CHECKERS = {
    "mypy": ["-m", "mypy", "--strict", "--python-executable", ".venv/bin/python"],
    "pyright": ["-m", "pyright", "--pythonpath", ".venv/bin/python"],
}


@pytest.fixture(scope="module", params=["uv", "pip"])
def project(request, tmp_path_factory):
    uv = shutil.which("uv") or pytest.skip("uv is not installed")
    folder = tmp_path_factory.mktemp("project")
    run([uv, "venv", "--seed", "--python", sys.executable], folder)
    installer = [uv, "pip"] if request.param == "uv" else [folder / ".venv/bin/python", "-m", "pip"]
    run([*installer, "install", "--no-deps", "--editable", ROOT], folder)
    (folder / "program.py").write_text(PROGRAM)
    return folder


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_finds_the_mistakes_and_nothing_else(project, checker):
    argv = [sys.executable, *CHECKERS[checker], "program.py"]
    said = subprocess.run(argv, cwd=project, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in said.splitlines() if " error: " in line} == WRONG_LINES, said


def test_only_ledgerflow_becomes_importable(project):
    names = ["ledgerflow", "models", "worker", "orchestrator", "tests"]
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    assert run([project / ".venv/bin/python", "-c", code], project).split() == ["ledgerflow"]
