"""Reads a file of inputs (JSON, JSON Lines, CSV or XLSX) by a JSON Schema, and starts a run for each row.

`reading.read` gives the file's records, `rows.checked` checks them and gives each a key, and `starting.start` starts
them. None of it prints or needs the workflow's code, and no error quotes a cell, since a cell may be secret.
"""
