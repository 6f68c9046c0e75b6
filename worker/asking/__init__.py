"""Executors for the nodes that ask a model: `llm`, `agent` and `team`. Loaded only by an app that has one."""
