"""How a workflow is checked and turned into a stored graph."""
