"""Measurements of ledgerflow alone: its growth, its interfaces and its workbench."""
