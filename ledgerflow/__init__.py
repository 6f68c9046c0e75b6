"""Durable workflows for LLM business processes."""
