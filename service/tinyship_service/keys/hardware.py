"""Private keys that are made inside a PKCS#11 token and never leave it. A key is found by its id."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, MechanismFlag, ObjectClass, exceptions
from pkcs11.util.ec import encode_named_curve_parameters
from pydantic import SecretStr

from tinyship_protocol.cose import Signer, key_id
from tinyship_service.errors import Unavailable
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import WrongPin

_ED25519, _P256 = "1.3.101.112", "1.2.840.10045.3.1.7"

# A process logs in to a token once, and a session does one thing at a time.
_sessions: dict["Token", pkcs11.Session] = {}
_refused: set["Token"] = set()
_turn = threading.Lock()


@dataclass(frozen=True)
class Token:
    module: str
    label: str
    pin: SecretStr

    def create(self, role: Role) -> Signer:
        kind, curve, size = (
            (KeyType.EC_EDWARDS, _ED25519, 32) if role is Role.LOG else (KeyType.EC, _P256, 65)
        )
        with self.session() as session:
            parameters = {Attribute.EC_PARAMS: encode_named_curve_parameters(curve)}
            public, private = session.create_domain_parameters(kind, parameters, local=True).generate_keypair(
                label=f"tinyship {role}",
                store=True,
                capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
                private_template={Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False},
            )
            point = bytes(public[Attribute.EC_POINT][-size:])  # with or without its DER wrapping
            public[Attribute.ID] = private[Attribute.ID] = key_id(point)
        return TokenSigner(self, point)

    def find(self, role: Role, public_key: bytes) -> Signer | None:
        with self.session() as session, suppress(exceptions.NoSuchKey):
            session.get_key(ObjectClass.PRIVATE_KEY, id=key_id(public_key))
            return TokenSigner(self, public_key)
        return None

    @contextmanager
    def session(self) -> Iterator[pkcs11.Session]:
        with _turn:
            try:
                if self not in _sessions:
                    _sessions[self] = self._log_in()
                yield _sessions[self]
            except exceptions.PKCS11Error as error:
                if broken := _sessions.pop(self, None):  # the token may be back by the next try
                    with suppress(exceptions.PKCS11Error):
                        broken.close()
                raise Unavailable(
                    f"The PKCS#11 token {self.label!r} cannot be used ({error!r}). "
                    "Check TINYSHIP_PKCS11_MODULE, TINYSHIP_PKCS11_TOKEN and TINYSHIP_PKCS11_PIN."
                ) from None

    def _log_in(self) -> pkcs11.Session:
        if self not in _refused:
            token = pkcs11.lib(self.module).get_token(token_label=self.label)
            with suppress(exceptions.PinIncorrect):
                return token.open(rw=True, user_pin=self.pin.get_secret_value())
            _refused.add(self)
        raise WrongPin(
            f"The PKCS#11 token {self.label!r} refused TINYSHIP_PKCS11_PIN. Correct it and start again: "
            "a token locks itself after a few wrong PINs."
        )


@dataclass(frozen=True)
class TokenSigner:
    token: Token
    public_key: bytes

    def sign(self, message: bytes) -> bytes:
        with self.token.session() as session:
            key = session.get_key(ObjectClass.PRIVATE_KEY, id=key_id(self.public_key))
            assert isinstance(key, pkcs11.SignMixin)
            if key.key_type == KeyType.EC_EDWARDS:
                return key.sign(message, mechanism=Mechanism.EDDSA)
            return key.sign(hashlib.sha256(message).digest(), mechanism=Mechanism.ECDSA)
