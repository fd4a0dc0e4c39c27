"""Publishes and rolls out under load while the server's parts are killed, wiped, starved and corrupted."""
