"""Blocks, which decide in what order other nodes run."""
