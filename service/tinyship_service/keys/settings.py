"""How private keys are protected, as `TINYSHIP_*` environment variables."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class KeySettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TINYSHIP_", env_ignore_empty=True, hide_input_in_errors=True
    )

    key_passphrase: SecretStr | None = None
    # With a module, new keys are made inside the token that has this label.
    pkcs11_module: str | None = None
    pkcs11_token: str = "tinyship"
    pkcs11_pin: SecretStr = SecretStr("")
