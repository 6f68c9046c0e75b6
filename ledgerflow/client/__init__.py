"""The one client. The CLI, the HTTP API and the workbench all go through it."""

from ledgerflow.client.client import Client
from ledgerflow.client.reviews.approval import Approval
from ledgerflow.client.run import Run
from ledgerflow.client.selection import Cause, Left, Page, Report, Selection

__all__ = ["Approval", "Cause", "Client", "Left", "Page", "Report", "Run", "Selection"]
