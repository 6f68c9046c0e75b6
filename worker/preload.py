"""Imported once by the fork server, so that each isolated attempt starts with the workflows loaded."""

import signal

from ledgerflow.authoring import app
from ledgerflow.worker import isolation  # noqa: F401

signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Until a child has an attempt to interrupt.
app.load()
