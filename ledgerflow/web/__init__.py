"""The HTTP API and the workbench. Importing this package loads no web framework."""
