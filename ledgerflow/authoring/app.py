"""Loads the workflows that LEDGERFLOW_APP names."""

import importlib
import os
import sys

from ledgerflow.authoring.workflow import Workflow
from ledgerflow.models import settings
from ledgerflow.models.errors import BuildError, LedgerflowError


def app_name() -> str:
    return settings.require("APP", "the module that holds your workflows, such as myapp.flows")


def load(app: str | None = None) -> list[Workflow]:
    """Every `Workflow` that is a global of these modules, alone or in a list. Commas separate several modules."""
    app = app or app_name()
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    found: dict[str, Workflow] = {}
    for name in app.split(","):
        for workflow in _workflows_of(name.strip().removesuffix(".py").replace("/", ".").lstrip(".")):
            if found.setdefault(workflow.graph.workflow, workflow).graph is not workflow.graph:
                raise BuildError(f"Two different workflows in {app} are named {workflow.name!r}. Rename one.")
    if not found:
        raise LedgerflowError(f"{app} defines no Workflow. Assign one to a global, as in `flow = Workflow(...)`.")
    return list(found.values())


def _workflows_of(name: str) -> list[Workflow]:
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise LedgerflowError(
            f"Cannot import {name!r} from {os.getcwd()}. Set LEDGERFLOW_APP to the module that holds your workflows."
        ) from None
    groups = (value if isinstance(value, list | tuple) else [value] for value in vars(module).values())
    return [value for group in groups for value in group if isinstance(value, Workflow)]
