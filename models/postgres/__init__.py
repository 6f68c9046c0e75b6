"""Connections to Postgres, its clock and its notifications."""
