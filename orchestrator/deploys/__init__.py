"""Whether new code can continue a run, and moving runs to it."""
