"""Test workflows with scripted models."""
