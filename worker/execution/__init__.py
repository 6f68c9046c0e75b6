"""One attempt: its arguments, the calls of users' code, and its outcome."""
