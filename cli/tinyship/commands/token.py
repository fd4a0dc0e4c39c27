"""`tinyship token`"""

import click

from tinyship.commands.remote import client, duration
from tinyship.output import confirm, emit, json_option, moment, note, table, yes_option


@click.group()
def command() -> None:
    """Manage the tokens of people and pipelines. Admins only."""


@command.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["viewer", "publisher", "operator", "admin"], case_sensitive=False),
    default="viewer",
    show_default=True,
)
@click.option("--expires", type=duration, default="90d", show_default=True, help="0 for never.")
@json_option
def create(name: str, role: str, expires: int) -> None:
    """Make a token. The audit log calls its holder NAME."""
    created = client().create_token(name, role, expires or None)
    emit(created, created["token"])
    note(f"That {role} token is shown only this once.")


@command.command("list")
@json_option
def list_tokens() -> None:
    """List tokens, without their secrets."""
    table(
        client().tokens(),
        {
            "name": "name",
            "role": "role",
            "created by": "created_by",
            "expires (UTC)": lambda t: moment(t["expires_at"]),
            "revoked (UTC)": lambda t: moment(t["revoked_at"]),
        },
        "No tokens.",
    )


@command.command()
@click.argument("name")
@yes_option
@json_option
def revoke(name: str) -> None:
    """End a token, and any console session that was opened with it."""
    confirm(f"Revoke token {name}? This cannot be undone.")
    emit(client().revoke_token(name), f"Token {name} is revoked.")
