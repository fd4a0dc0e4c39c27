"""The server as far as it can be believed: what comes out of here was verified against the stored trust."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tinyship_device import pacing
from tinyship_device.errors import DeviceError
from tinyship_device.link import Link
from tinyship_device.staging import Verified
from tinyship_device.storage import Storage
from tinyship_device.transport import Transport
from tinyship_protocol import verify
from tinyship_protocol.documents import FORMAT, Directive, Encoding, OrderItem, Trust
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.messages import CheckIn, ModelReport

T = TypeVar("T")

NONCE_SECONDS = 180
NEWER_TRUST_MAY_HELP = (Failure.UNKNOWN_KEY, Failure.UNGRANTED_EPOCH)


@dataclass(frozen=True, slots=True)
class Answer:
    directive: Directive
    asked_at: float  # uptime

    @property
    def fresh(self) -> bool:
        return pacing.uptime() - self.asked_at < NONCE_SECONDS


class Director:
    def __init__(self, storage: Storage, transport: Transport | None) -> None:
        identity = storage.identity
        if not (transport and identity.device and identity.profile):
            raise DeviceError("this device is not enrolled: run `tinyship-device enroll`")
        self._storage, self._device, self._profile = storage, identity.device, identity.profile
        self.link = Link(transport, identity.secret)

    def check_in(self, models: Sequence[ModelReport]) -> Answer:
        nonce, asked_at = secrets.token_bytes(16), pacing.uptime()
        signed = self.link.check_in(
            CheckIn(
                format=FORMAT,
                device=self._device,
                nonce=nonce,
                profile=self._profile,
                trust_version=self._trust().version,
                encodings=tuple(Encoding),
                models=tuple(models),
            )
        )

        def read(trust: Trust) -> Directive:
            directive = verify.directive(trust, signed, self._device, nonce)
            if directive.trust_version > trust.version:  # it may drop the very key that signed this
                why = f"the server names trust version {directive.trust_version}, and does not serve it"
                raise ProtocolError(Failure.UNKNOWN_KEY, why)
            return directive

        answer = Answer(self._under_newest_trust(read), asked_at)
        if not answer.fresh:
            raise ProtocolError(Failure.STALE_NONCE, "the directive came too late to be acted on")
        return answer

    def release(self, item: OrderItem) -> Verified:
        """As it is served now, so that a key dropped since the download still blocks the install."""
        signed = self.link.release(item.release_id)
        opened = self._under_newest_trust(lambda trust: verify.release(trust, signed))
        if opened.id != item.release_id:
            raise ProtocolError(Failure.WRONG_RELEASE, "the server sent another release than the one ordered")
        if opened.document.model != item.model:
            raise ProtocolError(Failure.WRONG_MODEL, f"the release is for model {opened.document.model}")
        return Verified(opened.id, opened.document, signed)

    def _under_newest_trust(self, read: Callable[[Trust], T]) -> T:
        try:
            return read(self._trust())
        except ProtocolError as error:
            if error.code not in NEWER_TRUST_MAY_HELP:
                raise
        while packed := self.link.trust(self._trust().version + 1):
            self._storage.save_trust(verify.next_trust(self._trust(), packed))
        return read(self._trust())

    def _trust(self) -> Trust:
        storage, identity = self._storage, self._storage.identity
        if storage.trust is None and identity.first_trust_id:
            # Both copies are lost. Store only the end of the chain: its start may name a dropped key.
            trust = verify.first_trust(
                self.link.trust(identity.first_trust_version) or b"", identity.first_trust_id
            )
            storage.save_trust(verify.follow(trust, self.link.trust))
        return storage.required_trust()
