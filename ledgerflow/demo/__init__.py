"""`ledgerflow demo`, and the meeting workflow that it runs."""
