"""A release, as `publish` and `release show` print it."""

from collections.abc import Iterator

from tinyship import report_text
from tinyship.output import Record, moment


def render(release: Record) -> str:
    lines = [
        f"{release['model']}@{release['version']} for profile {release['profile']}: {release['status']}",
        *(f"  {title:<10} {text}" for title, text in _facts(release)),
    ]
    return "\n".join([*lines, report_text.render(release["report"])])


def _facts(release: Record) -> Iterator[tuple[str, str]]:
    if release["waiting"]:
        yield "waiting", release["waiting"]
    if release["unfit"]:
        yield "not offered", release["unfit"]
    if release["revoked_because"]:
        yield "revoked", release["revoked_because"]
    yield "sha256", release["sha256"]
    meta = "".join(f", {key}={value}" for key, value in release["meta"].items())
    yield "uploaded", f"{moment(release['uploaded_at'])} UTC by {release['uploaded_by']}{meta}"
    if release["key_id"]:
        signed = f"key {release['key_id']}, log entry {release['log_index']}"
        yield "signed", f"{signed}, security version {release['security_version']}"
    for transfer in release["transfers"]:
        yield "download", _download(transfer, release["size"])


def _download(transfer: Record, whole: int) -> str:
    base = transfer["base_version"]
    kind = f"patch from {base}" if base else "compressed"
    if transfer["size"] is None:
        return f"{kind}: still being built"
    size = min(transfer["size"], whole)
    text = f"{kind}: {size:,} bytes, which saves {whole - size:,} ({1 - size / whole:.0%})"
    if base and not transfer["related"]:
        text += f". The weights are unrelated to those of {base}: training from it would shrink the update."
    return text
