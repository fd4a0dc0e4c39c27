"""Everything that a deployment can set, as `TINYSHIP_*` environment variables."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tinyship_gate.limits import MAX_MODEL_BYTES
from tinyship_service.errors import explain


def sqlite_address(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"  # a folder's name may hold ? or %


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TINYSHIP_", env_ignore_empty=True, hide_input_in_errors=True
    )

    data: Annotated[Path, AfterValidator(Path.resolve)] = Path("tinyship-data")
    host: str = "127.0.0.1"
    port: int = Field(8470, ge=0, le=65535)
    # Addresses and networks, separated by commas, whose X-Forwarded-For and X-Forwarded-Proto are believed.
    proxies: str = "127.0.0.1,::1"
    # For a health check: the coordinator touches it while all its duties succeed.
    alive_file: Path | None = None

    # Each of these four lives in the data folder until it is set.
    database: str = Field(default_factory=lambda s: sqlite_address(s["data"] / "tinyship.db"), repr=False)
    broker: str = Field(default_factory=lambda s: str(s["data"] / "broker"), repr=False)
    blobs: str = Field(default_factory=lambda s: str(s["data"] / "blobs"))
    keys: Path = Field(default_factory=lambda s: s["data"] / "keys")

    max_model_bytes: int = Field(MAX_MODEL_BYTES, gt=0, le=MAX_MODEL_BYTES)
    poll_seconds: int = Field(60, ge=1, le=7 * 86400)
    # For one client address in one API process. A factory behind one address enrols in bursts.
    enrolments_per_minute: int = Field(6000, gt=0)
    failed_logins_per_minute: int = Field(30, gt=0)
    # Send devices to signed S3 addresses, or to a CDN in front of the blobs, instead of streaming.
    signed_downloads: bool = False
    cdn: str | None = Field(None, pattern=r"^https?://[^\s?#]+$")
    private_webhooks: bool = False


def complaint(error: ValidationError) -> str:
    mistakes = [mistake for mistake in error.errors() if mistake["type"] != "default_factory_not_called"]
    return f"Check the TINYSHIP_* settings: {explain(mistakes)}"
