"""The worker process: its Celery tasks, its threads, its commits and its lease."""
