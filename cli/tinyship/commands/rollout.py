"""`tinyship rollout`"""

import sys
from collections.abc import Iterable
from typing import Any

import click

from tinyship import rollout_text
from tinyship.commands.remote import client, duration, listed_number
from tinyship.fleet_text import labelled
from tinyship.output import (
    Record,
    as_json,
    confirm,
    emit,
    json_option,
    moment,
    note,
    pairs,
    printable,
    table,
    yes_option,
)

STATES = ["running", "paused", "halted", "rolled_back", "superseded", "complete"]
EXIT_CODES = {"complete": 0, "halted": 1, "rolled_back": 1, "superseded": 1}
rollout_argument = click.argument("rollout_id", metavar="ID", type=listed_number)
reason_option = click.option("--reason", default="", help="Kept in the audit log.")


def percents(text: str) -> list[float]:
    """A parameter type: `5,25,100`."""
    try:
        shares = [float(part) for part in text.replace("%", "").replace(",", " ").split()]
    except ValueError:
        shares = []
    if not shares or not all(0 < share <= 100 for share in shares):
        raise ValueError(f"{text!r} is not a list of percentages, as in 5,25,100.")
    return shares


@click.group()
def command() -> None:
    """Move the fleet to a version, in stages."""


@command.command()
@click.argument("releases", metavar="NAME@VERSION...", nargs=-1, required=True)
@click.option(
    "--stages", type=percents, default="5,25,100", show_default=True, help="Percent of the devices."
)
@click.option("--soak", type=duration, default="1h", show_default=True, help="Of each stage but the last.")
@click.option("--where", multiple=True, callback=pairs, metavar="K=V", help="Only devices with this label.")
@click.option(
    "--guard", "guards", multiple=True, metavar="G", help="As in 'trigger_rate<=1.5x' or 'errors<=1%'."
)
@click.option(
    "--default-guards/--no-default-guards", default=True, help="On errors and latency.  [default: on]"
)
@click.option(
    "--approve", "approvals", type=percents, help="Stages that begin only on approval, as in 25,100."
)
@click.option("--window", "windows", multiple=True, help="When to activate, as in 'Mon-Fri 22:00-04:00'.")
@click.option(
    "--time-zone", "--timezone", "time_zone", help="Of the windows, as in Europe/Berlin.  [default: UTC]"
)
@click.option("--max-downloads", type=click.IntRange(1), help="At most this many at once.")
@click.option(
    "--rollback/--no-rollback", "roll_back", default=True, help="When it halts.  [default: rollback]"
)
@click.option("--skip-uncovered", is_flag=True, help="Leave out profiles that the version is not signed for.")
@click.option("--dry-run", is_flag=True, help="Only say who would get it, who cannot, and what it costs.")
@json_option
def start(releases: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Roll out one model's version, or one for each model of a `together` group."""
    terms = {name: value for name, value in options.items() if value is not None}
    if dry_run:
        found = client().preview_rollout(releases, **terms)
        emit(found, rollout_text.preview(found, terms["stages"]))
        raise SystemExit(1 if found["refusal"] else 0)
    started = client().start_rollout(releases, **terms)
    emit(
        started,
        f"Rollout {started['id']} is running. Follow it with `tinyship rollout watch {started['id']}`.",
    )
    for text in started["notes"]:
        note(text)


@command.command("list")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False))
@click.option("--limit", type=click.IntRange(1), help="At most this many.")
@json_option
def list_rollouts(limit: int | None, state: str | None) -> None:
    """List rollouts, newest first."""
    table(
        client().rollouts(limit, state),
        {
            "id": "id",
            "release": lambda r: " ".join(r["releases"]),
            "state": rollout_text.state,
            "stage": lambda r: f"{r['stages'][r['stage']]:g}%",
            "confirmed": lambda r: f"{r['counts']['confirmed']:,} of {r['counts']['devices']:,}",
            "failed": lambda r: f"{r['counts']['failed']:,}",
            "where": lambda r: labelled(r["where"]),
            "started (UTC)": lambda r: moment(r["created_at"]),
        },
        "No rollouts. Start one with `tinyship rollout start NAME@VERSION`.",
    )


@command.command()
@rollout_argument
@json_option
def show(rollout_id: int) -> None:
    """Show progress by stage, guards, and failures by reason."""
    found = client().rollout(rollout_id)
    emit(found, rollout_text.progress(found))


@command.command()
@rollout_argument
@click.option("--timeout", type=duration, help="Give up after this long.  [default: never]")
@json_option
def watch(rollout_id: int, timeout: int | None) -> None:
    """Follow a rollout to its end.

    Exits 0 if it is complete, 1 if it was halted, rolled back or superseded, and 2 if the time ran out.
    """
    updates = client().watch_rollout(rollout_id, timeout)
    last = _redraw(updates) if sys.stdout.isatty() and not as_json() else _print_changes(updates)
    if last["state"] not in EXIT_CODES:
        note(f"Rollout {rollout_id} is still {last['state']}.")
    raise SystemExit(EXIT_CODES.get(last["state"], 2))


def _redraw(updates: Iterable[Record]) -> Record:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as screen:
        for rollout in updates:
            screen.update(Text(printable(rollout_text.progress(rollout))), refresh=True)
    return rollout


def _print_changes(updates: Iterable[Record]) -> Record:
    """A line for each change, as a log wants it, and the whole picture at the end."""
    shown = None
    for rollout in updates:
        if (line := rollout_text.line(rollout)) != shown:
            emit(rollout, shown := line)
    if not as_json():
        emit(rollout, "\n" + rollout_text.progress(rollout))
    return rollout


@command.command()
@rollout_argument
@reason_option
@json_option
def pause(rollout_id: int, reason: str) -> None:
    """Hold a rollout's devices where they are."""
    emit(client().pause_rollout(rollout_id, reason), f"Rollout {rollout_id} is paused.")


@command.command()
@rollout_argument
@json_option
def resume(rollout_id: int) -> None:
    """Let a paused rollout go on, or a halted one whose cause has passed."""
    emit(client().resume_rollout(rollout_id), f"Rollout {rollout_id} is running.")


@command.command()
@rollout_argument
@json_option
def approve(rollout_id: int) -> None:
    """Let a rollout that waits for approval leave its present stage."""
    emit(client().approve_rollout(rollout_id), f"Rollout {rollout_id} goes on.")


@command.command()
@rollout_argument
@reason_option
@yes_option
@json_option
def rollback(rollout_id: int, reason: str) -> None:
    """End a rollout for good, and move its devices back."""
    server = client()
    found = server.rollout(rollout_id)
    confirm(f"Roll back {' and '.join(found['releases'])}, which {found['counts']['running']:,} devices run?")
    emit(server.roll_back(rollout_id, reason), f"Rollout {rollout_id} is rolled back.")
    if found["no_way_back"]:
        note(f"Devices that run it stay on it: {found['no_way_back']}.")
