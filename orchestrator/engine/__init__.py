"""The planner and the other transitions: functions of a run's rows that call no user code."""
