"""What Celery's worker does in a Django project, without the rest of its fixup, which changes global state."""

import importlib.util
import os
from typing import Any

from celery import signals
from celery.fixups import django

from ledgerflow.orchestrator.broker.app import App

_django: Any = django  # Celery's type stubs leave it out.


def install(app: App) -> None:
    """Set Django up, and close a thread's connections around each node, so that none goes stale or stays open."""
    if os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"):
        fixup = _django.DjangoWorkerFixup(app)
        fixup.django_setup()
        signals.task_prerun.connect(fixup.on_task_prerun, weak=False)
        signals.task_postrun.connect(fixup.on_task_postrun, weak=False)
