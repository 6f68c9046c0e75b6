"""Imported once by the fork server, so that each isolated attempt starts with the workflows loaded."""

from ledgerflow.authoring import app
from ledgerflow.worker import isolation  # noqa: F401
from ledgerflow.worker.attempt import load_model_code

load_model_code(app.load())
