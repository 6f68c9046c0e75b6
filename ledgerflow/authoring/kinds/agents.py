"""Moved."""

from ledgerflow.authoring.kinds.ai.agent import agent as agent
from ledgerflow.authoring.kinds.ai.team import team as team
from ledgerflow.authoring.kinds.ai.tools import tool as tool
