"""What an attempt tells the outside: logs, hooks, spans and Flower's events."""
