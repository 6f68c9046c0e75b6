"""Reads a file of inputs (JSON, JSON Lines, CSV or XLSX) by a JSON Schema.

`reading.read` gives the file's records, and `rows.checked` checks them and gives each a key, for the client to start.
None of it prints or needs the workflow's code, and no error quotes a cell, since a cell may be secret.
"""
