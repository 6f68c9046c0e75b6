"""Nodes that call one function of the user's."""
