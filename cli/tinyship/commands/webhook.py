"""`tinyship webhook`"""

import click

from tinyship.commands.remote import client
from tinyship.output import confirm, emit, json_option, note, table, yes_option


@click.group()
def command() -> None:
    """Send verdicts and rollout events to other systems, as Standard Webhooks. Admins only."""


@command.command()
@click.argument("name")
@click.argument("url")
@json_option
def add(name: str, url: str) -> None:
    """Post every later event to URL, and print the secret that verifies them."""
    created = client().add_webhook(name, url)
    emit(created, created["secret"])
    note("Give that secret to the receiver. It is shown only this once.")


@command.command("list")
@json_option
def list_webhooks() -> None:
    """List webhooks, with what waits for each and why."""
    columns = {key: key for key in ("name", "url", "waiting", "dropped", "trouble")}
    table(client().webhooks(), columns, "No webhooks. Add one with `tinyship webhook add NAME URL`.")


@command.command()
@click.argument("name")
@yes_option
@json_option
def remove(name: str) -> None:
    """Stop sending to a webhook."""
    confirm(f"Remove webhook {name}, and drop the messages that wait for it?")
    emit(client().remove_webhook(name), f"Webhook {name} is removed.")
