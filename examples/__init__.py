"""Reference workflows. Run one with `uv run python -m examples.NAME`."""
