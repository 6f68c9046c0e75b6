"""Moved."""

from ledgerflow.authoring.kinds.waiting.job import job as job
from ledgerflow.authoring.kinds.waiting.sleep import sleep as sleep
from ledgerflow.authoring.kinds.waiting.wait_for import wait_for as wait_for
