"""The `tinyship` command. A subcommand's module is imported only when it runs, so `--help` is instant."""

import os
import sys
from importlib import import_module

import click

from tinyship.errors import TinyshipError
from tinyship.output import json_option, note
from tinyship_device.command_group import CommandGroup
from tinyship_service import garbage

COMMANDS = {
    "demo": "See the whole product at work on this machine.",
    "check": "Run the gate on model files, with no server.",
    "serve": "Run the server from one data folder.",
    "publish": "Upload a model and wait for its verdict.",
    "release": "List, show, export, approve and revoke releases.",
    "profile": "Describe what one firmware can run.",
    "eval": "Hold a model to an evaluation set.",
    "enroll-token": "Make the tokens that devices enrol with.",
    "device": "List, label, pin and retire devices.",
    "rollout": "Move the fleet to a version, in stages.",
    "simulate": "Run real agents on simulated flash.",
    "console": "Print a one-time link that signs a browser in.",
    "audit": "List, trace, export and verify the audit log.",
    "token": "Manage the tokens of people and pipelines.",
    "webhook": "Send verdicts and rollout events to other systems.",
    "keys": "Rotate and revoke signing keys.",
    "backup": "Save a server's database, keys and models.",
    "restore": "Take a server back to a backup.",
    "delta": "Make and apply patches, with no server.",
}


class LazyGroup(CommandGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"tinyship.commands.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:  # Click suggests only among the commands that are loaded
            raise click.NoSuchCommand(args[0], possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tinyship")
@json_option
def cli() -> None:
    """Over-the-air updates for TensorFlow Lite Micro models.

    Commands that talk to a server read TINYSHIP_URL and TINYSHIP_TOKEN. Exit 0 is success, 1 is "no",
    and 2 is wrong usage or a failure of the tool.
    """


def main() -> None:
    garbage.collect_seldom()
    try:
        cli(prog_name="tinyship")
    except Exception as error:
        if os.environ.get("TINYSHIP_TRACEBACK"):
            raise
        if isinstance(error, TinyshipError | OSError):
            note(f"Error: {error}")
        else:
            note(f"Error: unexpected {error!r}. Set TINYSHIP_TRACEBACK=1 to see where.")
        sys.exit(error.exit_code if isinstance(error, TinyshipError) else 2)
