"""`tinyship profile derive`: write a profile from the models that a firmware runs today."""

import re
from pathlib import Path

import click

from tinyship.errors import TinyshipError
from tinyship.output import as_json, emit, json_option, note
from tinyship_gate.limits import MAX_MODEL_BYTES

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("derive")
@click.argument("files", metavar="MODEL...", nargs=-1, required=True, type=_FILE)
@click.option("--name", default="firmware", show_default=True, help="The profile's name.")
@click.option(
    "--model", "names", multiple=True, help="The name that each MODEL is published under, in order."
)
@click.option("--resolver", "resolvers", multiple=True, type=_FILE, help="Source with the AddConv2D() calls.")
@click.option("--runtime", type=click.Choice(["tflm", "litert"]), default="tflm", show_default=True)
@click.option("--bank-size", metavar="SIZE", help="Flash for one copy of a model, such as 256KiB.")
@click.option("--arena-size", metavar="SIZE", help="The tensor arena of a model.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A new file to write.")
@json_option
def command(
    files: tuple[Path, ...],
    names: tuple[str, ...],
    resolvers: tuple[Path, ...],
    runtime: str,
    name: str,
    bank_size: str | None,
    arena_size: str | None,
    output: Path | None,
) -> None:
    """Write a profile from the models that a firmware runs today. Needs no server.

    A model is named after its file, unless you give --model.
    """
    from tinyship_gate.derive import derive, to_toml
    from tinyship_gate.profile import ProfileError
    from tinyship_gate.resolver import read_resolver

    names = names or tuple(_named_after(file) for file in files)
    if len(set(names)) != len(files) or len(names) != len(files):
        raise click.UsageError("Give one --model for each MODEL, each with a name of its own.")
    if output and output.exists():
        raise TinyshipError(
            f"{output} exists, and may hold your edits. Name another file, or remove it first."
        )

    registered = None
    if resolvers:
        registered = read_resolver("\n".join(_head(file).decode(errors="replace") for file in resolvers))
        if not registered.builtin and not registered.custom:
            raise TinyshipError(
                "Found no call such as AddConv2D() in the resolver source. "
                "Name the UTF-8 file that fills the MicroMutableOpResolver, or leave out --resolver."
            )
        for doubt in dict.fromkeys(registered.doubts):
            note(f"Note: {doubt}")
    try:
        profile = derive(
            {model: _head(file) for model, file in zip(names, files, strict=True)},
            registered,
            {"name": name, "runtime": runtime},
            {"bank_size": bank_size, "arena_size": arena_size},
        )
    except ProfileError as cause:
        raise TinyshipError(str(cause)) from None

    toml = to_toml(profile)
    record = profile.model_dump(mode="json") | {"toml": toml}
    if output:
        output.write_text(toml, encoding="utf-8")
        emit(record, f"Wrote {output}. Look it over, then run: tinyship profile add {output}")
    elif as_json():
        emit(record, "")
    else:
        click.echo(toml.encode(), nl=False)


def _named_after(file: Path) -> str:
    return re.sub(r"[^a-z0-9_.-]+", "-", file.stem.lower()).strip("_.-")[:63] or "model"


def _head(file: Path) -> bytes:
    """Enough of a file to tell whether it is past the limit."""
    with file.open("rb") as stream:
        return stream.read(MAX_MODEL_BYTES + 1)
