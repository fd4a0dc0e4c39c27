"""`tinyship console`"""

import click

from tinyship.commands.remote import client
from tinyship.output import emit, json_option, note


@click.command()
@json_option
def command() -> None:
    """Print a link that signs one browser in to the web console, as this token."""
    link = client().console_link()
    emit({"link": link}, link)
    note("It works once, within 15 minutes.")
