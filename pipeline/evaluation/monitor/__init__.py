"""Watching a policy on logs that came after its training."""
