"""Blocks, which arrange other nodes. A branch is one list of a block, run in order: a case, an item or a round."""
