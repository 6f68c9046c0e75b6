"""ledgerflow beside Absurd, DBOS and LangGraph. Run `python -m benchmarks --help`."""
