"""A Django project: its settings, and a workflow that uses its database."""

import os

from ledgerflow import Workflow, step, use

DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["TEST_FOLDER"] + "/shop.db"}}


@step
def query() -> None:
    from django.apps import apps
    from django.db import connection

    assert apps.ready and connection.connection is None
    connection.cursor().execute("SELECT 1")


queries = Workflow("queries", steps=[use(query, name=name) for name in ("first", "second", "third")])
