"""Imported once by the fork server, so that each isolated attempt starts with the workflows loaded."""

from ledgerflow.authoring import app
from ledgerflow.worker.execution.attempt import load_model_code
from ledgerflow.worker.process import isolation  # noqa: F401

load_model_code(app.load())
