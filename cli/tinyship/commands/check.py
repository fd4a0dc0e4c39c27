"""`tinyship check`"""

import os
from pathlib import Path
from typing import Any

import click

from tinyship import report_text
from tinyship.commands.remote import FILE
from tinyship.output import emit, json_option


@click.command()
@click.argument(
    "models", metavar="MODEL...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False)
)
@click.option("--profile", type=FILE, help="A TOML file that says what the firmware can run.")
@click.option("--name", help="Which of the profile's models this is, if it has several.")
@click.option("--static", is_flag=True, help="Read the model without running it.")
@click.option("--eval", "evaluation", type=FILE, help="An .npz file with inputs `x` and answers `y`.")
@click.option("--min-accuracy", type=click.FloatRange(0, 1), help="For a set with class labels.")
@click.option("--max-error", type=click.FloatRange(0), help="For a set with target values.")
@json_option
def command(models: tuple[str, ...], profile: Path | None, **options: Any) -> None:
    """Run the gate on each MODEL, with no server. Exits 0 if all pass, and 1 if any is rejected."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, unused
    from tinyship.checking import check, load_profile

    loaded = load_profile(profile)
    rejected = False
    for model in models:
        report = check(model, loaded, **options)
        record = {
            "file": model,
            "verdict": "pass" if report.passed else "reject",
            **report.model_dump(mode="json"),
        }
        extent = " (static checks only)" if options["static"] and report.passed else ""
        emit(record, f"{model}: {record['verdict']}{extent}\n{report_text.render(record)}")
        rejected |= not report.passed
    raise SystemExit(int(rejected))
