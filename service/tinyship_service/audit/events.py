"""What can be recorded. The list is part of the log's format, so it stands beside the offline verifier."""

from tinyship_protocol.log.entries import Event

__all__ = ["Event"]
