"""Moved."""

from ledgerflow.authoring.kinds.ai.llm import llm as llm
