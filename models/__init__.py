"""The ledger: stored documents, tables, migrations and every write."""
