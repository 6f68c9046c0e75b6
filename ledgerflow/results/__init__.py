"""Writes the results of runs as CSV, XLSX or JSON Lines. However many there are, it holds only one at a time."""
