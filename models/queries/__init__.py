"""Reads for people: runs, the inbox, statistics and metrics."""
