"""`tinyship delta`"""

import hashlib
from pathlib import Path

import click

from tinyship.commands.remote import FILE
from tinyship.errors import Refused, TinyshipError
from tinyship.output import emit, json_option
from tinyship.saving import saving

TARGET = click.Path(dir_okay=False, path_type=Path)
MAX_BYTES = 256 * 2**20
MAX_PATCH_BYTES = MAX_BYTES + 2**20  # A file that does not compress grows a little.


@click.group()
def command() -> None:
    """Make and apply patches, with no server."""


@command.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.argument("patch", type=TARGET)
@json_option
def make(old: Path, new: Path, patch: Path) -> None:
    """Write the PATCH that turns OLD into NEW. Any two files will do, and models do best."""
    from tinyship_worker import delta

    _refuse_to_overwrite(patch, old, new)
    whole = _read(new, MAX_BYTES)
    made = delta.make(_read(old, MAX_BYTES), whole)
    with saving(patch) as file:
        file.write(made.data)
    size, saved = len(made.data), max(len(whole) - len(made.data), 0)
    text = f"Wrote {patch}: {size:,} bytes, which saves {saved:,} ({saved / (len(whole) or 1):.0%})."
    if not made.related:
        text += f" The weights are unrelated to those of {old}: training from it would shrink the update."
    emit(
        {"patch": str(patch), "size": size, "new_size": len(whole), "saved": saved, "related": made.related},
        text,
    )


@command.command()
@click.argument("old", type=FILE)
@click.argument("patch", type=FILE)
@click.argument("out", type=TARGET)
@json_option
def apply(old: Path, patch: Path, out: Path) -> None:
    """Apply PATCH to OLD and write the result to OUT. A damaged or mismatched patch writes nothing."""
    from tinyship_protocol import delta

    _refuse_to_overwrite(out, old, patch)
    try:
        result = delta.apply(_read(old, MAX_BYTES), _read(patch, MAX_PATCH_BYTES), max_size=MAX_BYTES)
    except delta.WrongBase as error:
        raise Refused(f"{patch} was not made from {old}: {error}.") from None
    except delta.PatchError as error:
        raise Refused(f"{patch} cannot be applied: {error}.") from None
    with saving(out, may_replace_model=True) as file:
        file.write(result)
    sha256 = hashlib.sha256(result).hexdigest()
    emit(
        {"file": str(out), "size": len(result), "sha256": sha256},
        f"Wrote {out}: {len(result):,} bytes, SHA-256 {sha256}.",
    )


def _read(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise TinyshipError(f"{path} is larger than the limit of {limit // 2**20} MiB.")
    return data


def _refuse_to_overwrite(target: Path, *sources: Path) -> None:
    if target.exists() and any(map(target.samefile, sources)):
        raise TinyshipError(f"{target} is also an input. Name another file to write.")
