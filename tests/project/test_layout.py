"""What import-linter's layers do not cover: circles between modules, and crowded folders."""

import graphlib
import subprocess
from collections import Counter
from pathlib import PurePath

import grimp

from tests.support.cluster import ROOT

MOST_FILES = 18  # Besides `__init__.py`.


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("ledgerflow", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)  # A circle raises.


def test_no_folder_is_crowded():
    files = map(PurePath, subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines())
    counts = Counter(str(file.parent) for file in files if file.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}
