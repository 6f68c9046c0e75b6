"""The transitions that callers ask for: starts, signals, repairs and forks."""
