"""The nodes and blocks that a workflow is written with."""
