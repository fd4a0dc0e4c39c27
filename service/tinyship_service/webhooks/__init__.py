"""Telling other systems of verdicts and rollout events, as Standard Webhooks."""
