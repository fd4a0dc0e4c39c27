"""Putting a trust document in force."""

from tinyship_protocol.cose import key_id
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_service.audit.events import Event
from tinyship_service.audit.sequencer import Appender
from tinyship_service.keys.roles import Role


def announce(log: Appender, signed: bytes, actor: str) -> None:
    """Log the chain's newest version."""
    trust = log.chain.newest
    log.append(
        Event.TRUST_CHANGED,
        actor=actor,
        trust_version=trust.version,
        epoch=trust.epoch,
        root_threshold=trust.root_threshold,
        keys={role: [key_id(key).hex() for key in role.keys(trust)] for role in Role},
        document=to_base64(signed),
    )
