"""NAME@VERSION, as the commands and the client both take it."""

from collections.abc import Sequence

from tinyship.errors import TinyshipError


def release_name(text: str) -> tuple[str, str]:
    """The model and the version. It raises ValueError, so that it serves as a parameter's type."""
    model, _, version = text.partition("@")
    if not model or not version:
        raise ValueError(f"{text!r} is not NAME@VERSION, as in wakeword@1.2.0.")
    return model, version


def versions(releases: str | Sequence[str]) -> dict[str, str]:
    """Each model's version."""
    found: dict[str, str] = {}
    for text in [releases] if isinstance(releases, str) else releases:
        try:
            model, version = release_name(text)
        except ValueError as error:
            raise TinyshipError(str(error)) from None
        if found.setdefault(model, version) != version:
            raise TinyshipError(f"{model} is named twice, with two versions.")
    return found
