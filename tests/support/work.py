"""Counts the work that Postgres does, which unlike time is the same on every machine."""

import pytest

_ENTRIES = """SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = %(table)s)
    + (SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = %(table)s)"""


def entries_read(db, table, work):
    """How many rows and index entries of a table `work` reads, dead ones too. It must use one connection of `db`."""

    def so_far():
        if db.query("SELECT to_regproc('pg_stat_force_next_flush') IS NULL")[0][0]:
            pytest.skip("Counting needs Postgres 15.")
        db.query("SELECT pg_stat_force_next_flush()")
        return db.query(_ENTRIES, {"table": table})[0][0]

    before = so_far()
    work()
    return so_far() - before
