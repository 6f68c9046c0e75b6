"""Restores the ledger that `freeze.py` wrote."""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

import psycopg

HERE = Path(__file__).parent
FACTS = json.loads((HERE / "ledger.json").read_text())
DOWNTIME = 2 * 3600  # So a wait of an hour has run out, and one of a month has not.


def restore(database_url, webhook_url):
    """Every stored time is moved, so that the upgrade has taken `DOWNTIME` whatever today's date."""
    shift = round(time.time() - DOWNTIME - FACTS["frozen_at"])

    def column(match):
        return f"'{datetime.fromisoformat(match[1]) + timedelta(seconds=shift)}'"

    def in_json(match):
        return str(float(match[0]) + shift)

    dump = (HERE / "ledger.sql").read_text()
    dump = re.sub(r"'(\d{4}-\d\d-\d\d [\d:.]+\+00)'", column, dump)
    dump = re.sub(r"(?<=:)\d{10}\.\d+", in_json, dump)
    with psycopg.connect(database_url) as conn:
        conn.execute(dump)
        conn.execute("UPDATE ledgerflow.webhooks SET url = %s", (webhook_url,))
        conn.execute("UPDATE ledgerflow.schedules SET due_at = now() - interval '1 s'")
