"""What is stored beside the runs: tokens, webhooks, schedules, artifacts, limits and processes."""
