import logging

import psycopg
import pytest

from ledgerflow.common import logs


def test_our_log_quotes_no_row_that_postgres_refused(kit, capsys):
    secret, log = "hunter" + "22", logging.Logger("ledgerflow.test")
    log.addHandler(logs.Handler(as_json=False))
    with pytest.raises(psycopg.Error) as refused:
        kit.ledger.db.query("INSERT INTO ledgerflow.events (payload) VALUES (%s)", (secret,))
    log.error("Set aside", exc_info=refused.value)
    written = capsys.readouterr().err
    assert "violates not-null constraint" in written and secret not in written
