"""Executors for the nodes that ask a model: `llm`, `agent` and `team`."""
