"""What a worker does for each kind of node: one module for each, with a subclass of `executors.Executor`."""
