"""The model gateway: one call is one HTTP request to an OpenAI-compatible endpoint."""

from ledgerflow.worker.gateway.client import Gateway
from ledgerflow.worker.gateway.errors import InvalidOutput, ModelError
from ledgerflow.worker.gateway.output import Output, output_for
from ledgerflow.worker.gateway.reply import Reply, ToolCall
from ledgerflow.worker.gateway.request import ModelRequest, estimate_usage
from ledgerflow.worker.gateway.tags import Section, TagReader
from ledgerflow.worker.gateway.transport import Transport
from ledgerflow.worker.gateway.usage import Usage

__all__ = [
    "Gateway",
    "InvalidOutput",
    "ModelError",
    "ModelRequest",
    "Output",
    "Reply",
    "Section",
    "TagReader",
    "ToolCall",
    "Transport",
    "Usage",
    "estimate_usage",
    "output_for",
]
