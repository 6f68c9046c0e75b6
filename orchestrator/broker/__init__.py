"""Celery, kombu and Redis. All that depends on their internals is in this package."""
