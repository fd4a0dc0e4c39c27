"""How private keys are protected, as `TINYSHIP_*` environment variables."""

from typing import Protocol

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from tinyship_protocol.cose import Signer
from tinyship_service.errors import Unavailable
from tinyship_service.keys.roles import Role


class WrongPin(Unavailable):
    """A token locks itself after a few, so this is never tried again."""


class KeyStore(Protocol):
    def create(self, role: Role) -> Signer: ...

    def find(self, role: Role, public_key: bytes) -> Signer | None: ...


class KeySettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TINYSHIP_", env_ignore_empty=True, hide_input_in_errors=True
    )

    key_passphrase: SecretStr | None = None
    # For root key files away from the server, which never needs it.
    root_passphrase: SecretStr | None = None
    # With a module, new keys are made inside the token that has this label.
    pkcs11_module: str | None = None
    pkcs11_token: str = "tinyship"
    pkcs11_pin: SecretStr | None = None

    def token(self) -> KeyStore | None:
        if self.pkcs11_module is None:
            return None
        if self.pkcs11_pin is None:  # a guess would count towards locking the token
            raise Unavailable("TINYSHIP_PKCS11_MODULE is set, so set TINYSHIP_PKCS11_PIN too.")
        try:
            from tinyship_service.keys.hardware import Token
        except ImportError:
            raise Unavailable("PKCS#11 needs an extra: pip install 'tinyship[pkcs11]'.") from None
        return Token(self.pkcs11_module, self.pkcs11_token, self.pkcs11_pin)
