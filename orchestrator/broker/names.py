"""Our names in Redis and Celery. Each starts with "ledgerflow", so that others can use the same database."""

NAMESPACE = "ledgerflow"
PREFIX = f"{NAMESPACE}."

NODE_TASK = f"{PREFIX}node"
JOIN_TASK = f"{PREFIX}join"
START_TASK = f"{PREFIX}start"
POLL_TASK = f"{PREFIX}poll"

START_QUEUE = NAMESPACE  # The only queue that users name. The others start with PREFIX.
OWNER_KEY = f"{PREFIX}owner"
LEDGER_HEADER = "deadline"  # Marks the messages that are sent again if they are lost.
FOLLOWED_HEADER = "followed"  # Whether a message was published together with others.


def queue(name: str, digest: str) -> str:
    return f"{PREFIX}{name}.{digest[:10]}"


def task_id(run_id: str, ordinal: int, ticket: int) -> str:
    return f"{run_id}.{ordinal}.{ticket}"
