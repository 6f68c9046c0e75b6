"""The types of the documents that the client returns. At run time each is a plain dict of JSON data.

from ledgerflow import documents

def failed_paths(state: documents.State) -> list[str]:
    return [node["path"] for node in state["nodes"] if node["status"] == "failed"]
"""

from ledgerflow.models.documents import *  # noqa: F403
from ledgerflow.models.documents import __all__ as __all__
