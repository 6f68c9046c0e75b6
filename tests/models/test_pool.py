"""What our own connection pool does that a replacement would have to do too."""

import subprocess
import sys

import pytest
from psycopg.conninfo import make_conninfo

from ledgerflow import LedgerUnavailable
from ledgerflow.models.postgres.database import Database


def test_the_caller_is_told_why_it_cannot_connect(ledgerflow_database_url):
    db = Database(make_conninfo(ledgerflow_database_url, dbname="no_such_database"), size=1)
    for _ in range(2):  # The first failure must not use up the pool's only place.
        with pytest.raises(LedgerUnavailable, match='"no_such_database" does not exist'):
            db.query("SELECT 1")


def test_a_forked_child_opens_its_own_connection_and_leaves_the_parents_open(ledgerflow_database_url):
    program = """if True:
        import os, sys
        from ledgerflow.models.postgres.database import Database
        db = Database(sys.stdin.read(), size=1)
        def print_session():
            print(db.query("SELECT pg_backend_pid()")[0][0], flush=True)
        print_session()
        if os.fork():
            os.wait()
        print_session()
        db.close()
    """
    printed = subprocess.check_output([sys.executable, "-c", program], input=ledgerflow_database_url, text=True)
    parent_before, child, parent_after = printed.split()
    assert parent_before == parent_after != child
