"""Nodes that wait, and hold no worker meanwhile."""
