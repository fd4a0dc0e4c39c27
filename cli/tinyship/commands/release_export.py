"""`tinyship release export`"""

from pathlib import Path

import click

from tinyship.commands.remote import client
from tinyship.errors import TinyshipError
from tinyship.naming import release_name
from tinyship.output import emit, json_option
from tinyship.saving import saving


@click.command()
@click.argument("release", metavar="NAME@VERSION", type=release_name)
@click.option("--profile", help="Which profile's release, if the version has several.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["bundle", "c"], case_sensitive=False),
    default="bundle",
    show_default=True,
)
@click.option(
    "--output",
    "--out",
    "-o",
    "target",
    type=click.Path(),
    default=".",
    help="A file, or a folder for NAME-VERSION.zip or NAME_model.c.  [default: this folder]",
)
@json_option
def command(release: tuple[str, str], profile: str | None, form: str, target: str) -> None:
    """Write a signed release as a bundle, or as C source for a firmware build.

    A bundle holds the model, the signed release, the gate report, its proof in the audit log and an OpenSSF
    model signature. `tinyship audit verify` checks it and `tinyship-device install` takes it, with no server.

    The C source is a 16-byte-aligned array, and a header with the operator resolver lines and arena size.
    """
    from tinyship import firmware_source

    server = client()
    found, *others = server.find_releases(*release, profile)
    label = "@".join(release)
    if others:
        profiles = ", ".join(each["profile"] for each in (found, *others))
        raise TinyshipError(f"{label} has a release for each of {profiles}. Choose one with --profile.")
    packed = server.release_bundle(found["id"])
    output = Path(target)
    if target.endswith("/"):
        output.mkdir(parents=True, exist_ok=True)
    if form == "bundle":
        name = "-".join(filter(None, (*release, profile)))
        files = {output / f"{name}.zip" if output.is_dir() else output: packed}
    else:
        files = firmware_source.files(packed, output)
    for path, content in files.items():
        with saving(path) as file:
            file.write(content)
    names = list(map(str, files))
    emit(
        {key: found[key] for key in ("id", "model", "version", "profile", "sha256")} | {"files": names},
        f"Wrote {label} for profile {found['profile']} to {' and '.join(names)}.",
    )
