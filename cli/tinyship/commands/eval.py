"""`tinyship eval`"""

from pathlib import Path

import click

from tinyship.commands.remote import FILE, client
from tinyship.output import confirm, emit, json_option, table, yes_option


@click.group()
def command() -> None:
    """Hold a model to an evaluation set."""


@command.command("set")
@click.argument("name")
@click.argument("file", type=FILE)
@click.option("--min-accuracy", type=click.FloatRange(0, 1), help="For a set with class labels.")
@click.option("--max-error", type=click.FloatRange(0), help="For a set with target values.")
@click.option(
    "--max-drop",
    type=click.FloatRange(0),
    help="How much worse than the deployed release: 0.01 is one point.",
)
@json_option
def set_evaluation(name: str, file: Path, **thresholds: float | None) -> None:
    """Check every later release of model NAME on FILE, an .npz with inputs `x` and answers `y`."""
    saved = client().set_evaluation(name, file, **thresholds)
    bounds = [f"{key.replace('_', ' ')} {saved[key]:g}" for key in thresholds if saved[key] is not None]
    unbounded = "no bound, so any score passes. Set one with --min-accuracy, --max-error or --max-drop"
    emit(saved, f"Releases of {name} are now checked on {file.name}: {', '.join(bounds) or unbounded}.")


@command.command("list")
@json_option
def list_evaluations() -> None:
    """List the models that have an evaluation set."""
    table(
        client().evaluations(),
        {
            "model": "model",
            "sha256": lambda e: e["sha256"][:12],
            "min accuracy": "min_accuracy",
            "max error": "max_error",
            "max drop": "max_drop",
        },
        "No evaluation sets. Add one with `tinyship eval set NAME FILE.npz`.",
    )


@command.command()
@click.argument("name")
@yes_option
@json_option
def remove(name: str) -> None:
    """Stop checking the accuracy of model NAME."""
    confirm(f"Sign later releases of {name} with no accuracy check?")
    emit(client().remove_evaluation(name), f"The accuracy of {name} is no longer checked.")
