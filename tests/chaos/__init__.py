"""Mixed runs under seeded faults, judged by records that are kept outside the ledger."""
