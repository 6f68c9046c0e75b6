"""A private Postgres, Redis and engine processes, with no Docker and nothing installed beforehand."""

from ledgerflow.stack.child import Child
from ledgerflow.stack.folders import scratch_folder
from ledgerflow.stack.servers import Postgres, Redis, free_port
from ledgerflow.stack.stack import Stack

__all__ = ["Child", "Postgres", "Redis", "Stack", "free_port", "scratch_folder"]
