"""What decides and dispatches: the planner, the orchestrator process, recovery and the poller."""
