"""What the kinds that call a model share: requests, rate limits, repairs, and the approvals of tool calls."""
