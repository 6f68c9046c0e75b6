"""Imported once by the fork server, so that each isolated attempt starts with the workflows loaded."""

from ledgerflow.authoring import app
from ledgerflow.worker.execution import executors
from ledgerflow.worker.process import isolation  # noqa: F401

executors.preload(app.load())
