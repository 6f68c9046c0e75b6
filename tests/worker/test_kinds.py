"""How the modules for the kinds of node are found and loaded."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import ledgerflow
from ledgerflow.authoring.kinds.base import NodeKind, kind_named
from ledgerflow.common import discovery
from ledgerflow.models.graphs.kinds import kinds_where
from ledgerflow.worker.execution.executors import Executor


@pytest.mark.parametrize("kind", kinds_where(lambda traits: not traits.undoes))
def test_each_kind_is_declared_in_the_module_of_its_name(kind):
    assert kind_named(kind).kind == kind


def test_a_new_file_is_a_new_kind(tmp_path, monkeypatch):
    folder = tmp_path / "trial_kinds" / "group"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "__init__.py").touch()
    (folder / "empty.py").touch()
    (folder / "note.py").write_text(f"from {Executor.__module__} import Executor\nclass Note(Executor): ...")
    monkeypatch.syspath_prepend(tmp_path)

    assert discovery.subclass_in("trial_kinds", "note", Executor).__name__ == "Note"
    assert discovery.subclass_in("trial_kinds", "absent", Executor) is None
    with pytest.raises(TypeError, match="empty must define exactly one subclass of NodeKind"):
        discovery.subclass_in("trial_kinds", "empty", NodeKind)


@pytest.mark.parametrize(("decorator", "loaded"), [("step", "[]"), ("llm", "['aiohttp', 'openai']")])
def test_only_an_app_that_calls_a_model_imports_openai(decorator, loaded):
    program = f"""
import sys
import ledgerflow as lf
from ledgerflow.worker.execution import executors
from ledgerflow.worker.process import process

@lf.{decorator}
def text() -> str: ...

executors.preload([lf.Workflow("flow", steps=[text, lf.approval("review")])])
print(sorted(sys.modules.keys() & {{"openai", "aiohttp"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == loaded


def test_no_import_circle_hides_in_a_function_or_under_type_checking():
    root = Path(ledgerflow.__file__).parent
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for folder in ("authoring", "worker", "testing")
        for path in (root / folder).rglob("*.py")
    }

    def imported(path):
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.ImportFrom):
                names = (f"{statement.module}.{alias.name}" for alias in statement.names)
                yield from (name if name in files else statement.module for name in names)

    order = graphlib.TopologicalSorter({name: set(imported(path)) for name, path in files.items()}).static_order()
    assert set(order) >= files.keys()  # Sorting raises on a circle, and names it.
