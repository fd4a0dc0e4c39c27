"""Rollouts: what each device should run, and when a stage passes or a release is undone."""
