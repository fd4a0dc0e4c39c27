"""Backups of a running server, and putting one back without moving any device."""
