"""Budgets of requests, tokens and cost."""
