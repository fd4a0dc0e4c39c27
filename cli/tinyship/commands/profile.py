"""`tinyship profile`"""

import json
from pathlib import Path

import click

from tinyship.commands import profile_derive
from tinyship.commands.remote import FILE, client
from tinyship.output import emit, json_option, table


@click.group()
def command() -> None:
    """Describe what one firmware can run."""


command.add_command(profile_derive.command, "derive")


@command.command()
@click.argument("file", type=FILE)
@json_option
def add(file: Path) -> None:
    """Add or change the profile in a TOML file. Releases that no longer fit it stop being offered."""
    change = client().add_profile(file)
    lines = [f"Profile {change['name']} is {'saved' if change['changed'] else 'unchanged'}."]
    lines += [f"{r['model']}@{r['version']} is not offered: {r['unfit']}" for r in change["unfit"]]
    emit(change, "\n".join(lines))


@command.command("list")
@json_option
def list_profiles() -> None:
    """List the server's profiles."""
    table(
        client().profiles(),
        {
            "profile": "name",
            "runtime": "runtime",
            "models": lambda p: ", ".join(p["models"]) or "any",
            "operators": lambda p: "all" if p["operators"] is None else len(p["operators"]),
            "replaces": lambda p: ", ".join(p["replaces"]),
        },
        "No profiles.",
    )


@command.command()
@click.argument("name")
@json_option
def show(name: str) -> None:
    """Show one profile."""
    profile = client().profile(name)
    emit(profile, json.dumps(profile, indent=2))
