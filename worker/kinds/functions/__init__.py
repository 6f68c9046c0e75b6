"""Nodes that run a function of the user's."""
