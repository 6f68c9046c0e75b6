"""Nodes that wait for a person, an event, a time or a remote job. They hold no worker meanwhile."""
