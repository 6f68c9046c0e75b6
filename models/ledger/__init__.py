"""A run's rows, the view that a transition has of them, and the guarded write."""
