"""What runs user code: the Celery tasks, the executors and the model gateway."""
