"""The beat process: deadlines, job polls, schedules, webhook deliveries and retention."""
