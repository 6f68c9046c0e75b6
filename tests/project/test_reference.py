"""The reference is current, and explains every public name."""

import re

import pytest

from docs.reference import generate
from tests.support.cluster import ROOT


@pytest.fixture(scope="module")
def pages():
    return generate.pages()


def test_it_is_current(pages):
    stale = [name for name, text in pages.items() if (generate.HERE / name).read_text("utf-8") != text]
    assert not stale, "Run `uv run python docs/reference/generate.py`."


def test_every_public_name_is_on_a_page(pages):
    entries = re.findall(r"(?m)^## (\w+)\n\nFrom `([\w.]+)`", "".join(pages.values()))
    assert sorted(f"{module}.{name}" for name, module in entries) == sorted(generate.PUBLIC)


def test_every_public_name_and_method_has_a_docstring():
    named = [generate.definition(path) for path in generate.PUBLIC]
    methods = [member for one in named for member in generate.members(one) if member.is_function]
    assert [one.path for one in named + methods if not one.docstring] == []


def test_the_manual_imports_only_public_names():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    imports = re.findall(r"(?m)^from (ledgerflow[\w.]*) import (\w[\w, ]*)", text)
    used = {f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")}
    modules = {path.rpartition(".")[0] for path in generate.PUBLIC}
    assert used - {*generate.PUBLIC, *modules} == set()
