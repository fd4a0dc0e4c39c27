"""`tinyship publish`"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tinyship import release_text
from tinyship.commands.remote import FILE, client, duration
from tinyship.output import emit, json_option, pairs

if TYPE_CHECKING:
    from tinyship.client import Client
    from tinyship.client.connection import Json

PATCH_WAIT_SECONDS = 3
EXIT_CODES = {"signed": 0, "rejected": 1, "revoked": 1, "checking": 2}


@click.command()
@click.argument("model", type=FILE)
@click.option("--name", required=True, help="The model's name, such as wakeword.")
@click.option("--version", required=True, help="Never reused once it is signed.")
@click.option("--profile", "profiles", multiple=True, default=["default"], help="Repeat for several.")
@click.option("--meta", multiple=True, callback=pairs, metavar="K=V", help="Kept in the audit log.")
@click.option("--security-version", type=click.IntRange(0), help="Raising it ends rollback. Admins only.")
@click.option("--timeout", type=duration, default="5m", show_default=True, help="How long to wait.")
@json_option
def command(
    model: Path,
    name: str,
    version: str,
    profiles: tuple[str, ...],
    meta: dict[str, str],
    security_version: int | None,
    timeout: int,
) -> None:
    """Upload MODEL and wait for its verdict. Exits 0 if it is signed, 1 if rejected, 2 with no verdict."""
    server = client()
    worst = 0
    for profile in dict.fromkeys(profiles):
        release = server.publish(model, name, version, profile, meta, security_version, timeout)
        release = _with_patches(server, release)
        emit(release, release_text.render(release))
        worst = max(worst, EXIT_CODES[release["status"]])
    raise SystemExit(worst)


def _with_patches(server: "Client", release: "Json") -> "Json":
    """Give the worker a moment, so that the bytes saved can be reported. Nothing else waits for patches."""
    deadline = time.monotonic() + PATCH_WAIT_SECONDS
    while any(transfer["size"] is None for transfer in release["transfers"]) and time.monotonic() < deadline:
        time.sleep(0.03)
        release = server.release(release["id"])
    return release
