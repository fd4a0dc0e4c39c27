"""`tinyship release`"""

import click

from tinyship import release_text
from tinyship.commands import release_export
from tinyship.commands.remote import client
from tinyship.naming import release_name
from tinyship.output import confirm, emit, json_option, moment, table, yes_option

release_argument = click.argument("release", metavar="NAME@VERSION", type=release_name)
profile_option = click.option("--profile", help="Only this profile's release.  [default: every profile's]")


@click.group()
def command() -> None:
    """List, show, export, approve and revoke releases."""


command.add_command(release_export.command, "export")


@command.command("list")
@click.option("--model", "--name", help="Only this model's.")
@click.option("--profile", help="Only this profile's.")
@click.option(
    "--status", type=click.Choice(["checking", "signed", "rejected", "revoked"], case_sensitive=False)
)
@click.option("--limit", type=click.IntRange(1), help="At most this many.")
@json_option
def list_releases(limit: int | None, **filters: str | None) -> None:
    """List releases, newest first."""
    table(
        client().releases(limit, **filters),
        {
            "release": lambda r: f"{r['model']}@{r['version']}",
            "profile": "profile",
            "status": lambda r: r["status"] + (", no longer fits" if r["unfit"] else ""),
            "bytes": lambda r: f"{r['size']:,}",
            "sha256": lambda r: r["sha256"][:12],
            "uploaded (UTC)": lambda r: moment(r["uploaded_at"]),
            "by": "uploaded_by",
        },
        "No releases. Add one with `tinyship publish MODEL --name NAME --version V`.",
    )


@command.command()
@release_argument
@profile_option
@json_option
def show(release: tuple[str, str], profile: str | None) -> None:
    """Show a release with its gate report."""
    server = client()
    for found in server.find_releases(*release, profile):
        detail = server.release(found["id"])
        emit(detail, release_text.render(detail))


@command.command()
@release_argument
@profile_option
@yes_option
@json_option
def approve(release: tuple[str, str], profile: str | None) -> None:
    """Sign a model whose accelerator operator no worker can run. Admins only."""
    server = client()
    found = server.find_releases(*release, profile)
    confirm(f"Sign {'@'.join(release)}, although it was never run? The log will name you.")
    for each in [each for each in found if each["unrunnable"] and each["status"] != "rejected"] or found:
        approved = server.approve_release(each["id"])
        emit(approved, release_text.render(approved))


@command.command()
@release_argument
@profile_option
@click.option("--reason", default="", help="Kept in the audit log.")
@yes_option
@json_option
def revoke(release: tuple[str, str], profile: str | None, reason: str) -> None:
    """Stop offering a release for good, and move its devices back to their last good one."""
    server = client()
    found = server.find_releases(*release, profile)
    confirm(f"Revoke {'@'.join(release)} and move its devices back? This cannot be undone.")
    for each in [each for each in found if each["status"] != "rejected"] or found:
        revoked = server.revoke_release(each["id"], reason)
        emit(revoked, f"{'@'.join(release)} for profile {revoked['profile']}: {revoked['status']}")
