"""What workflows are written with, and how they become a stored graph."""
