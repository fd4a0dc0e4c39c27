"""`tinyship enroll-token`"""

import click

from tinyship.commands.remote import client, duration, listed_number
from tinyship.fleet_text import labelled
from tinyship.output import confirm, emit, json_option, moment, note, pairs, table, yes_option


@click.group()
def command() -> None:
    """Make the tokens that devices enrol with."""


@command.command()
@click.option(
    "--profile", help="Of the devices that enrol with it.  [default: default, or the --device's own]"
)
@click.option(
    "--label", "labels", multiple=True, callback=pairs, metavar="K=V", help="Given to each of them."
)
@click.option("--uses", type=click.IntRange(1), help="How many devices may use it.  [default: any number]")
@click.option("--expires", type=duration, default="24h", show_default=True, help="0 for never.")
@click.option("--device", metavar="ID", help="For this id alone. Lets a wiped device take its id back.")
@json_option
def create(
    profile: str | None, labels: dict[str, str], uses: int | None, expires: int, device: str | None
) -> None:
    """Make a token for `tinyship-device enroll`."""
    created = client().create_enroll_token(profile, labels, uses, expires or None, device)
    emit(created, created["token"])
    until = f"until {moment(created['expires_at'])} UTC" if expires else "until it is revoked"
    note(f"That token enrols devices of profile {created['profile']} {until}. It is shown only this once.")


@command.command("list")
@json_option
def list_tokens() -> None:
    """List enrolment tokens, without their secrets."""
    table(
        client().enroll_tokens(),
        {
            "id": "id",
            "profile": "profile",
            "labels": lambda t: labelled(t["labels"]),
            "device": "device",
            "used": lambda t: f"{t['used']} of {t['uses']}" if t["uses"] else t["used"],
            "expires (UTC)": lambda t: moment(t["expires_at"]),
            "revoked (UTC)": lambda t: moment(t["revoked_at"]),
        },
        "No enrolment tokens. Make one with `tinyship enroll-token create`.",
    )


@command.command()
@click.argument("token_id", metavar="ID", type=listed_number)
@yes_option
@json_option
def revoke(token_id: int) -> None:
    """End a token. Devices that enrolled with it stay."""
    confirm(f"Revoke enrolment token {token_id}? This cannot be undone.")
    emit(client().revoke_enroll_token(token_id), f"Enrolment token {token_id} is revoked.")
