"""The coordinator's part of rotation."""

from tinyship_service.keys import importing, making, rotation
from tinyship_service.server import Server


def step(server: Server) -> None:
    """Make the keys that were asked for, and put imported trust documents in force."""
    rotation.catch_up(server)
    making.make_asked(server)
    importing.decide_asked(server)
