"""Root keys in the hands of the person who runs a command: as files, or in their PKCS#11 token."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click
from pydantic import SecretStr

from tinyship.errors import TinyshipError
from tinyship.output import note
from tinyship_protocol.cose import Signer
from tinyship_protocol.log.roots import Roots
from tinyship_service.errors import Unavailable
from tinyship_service.keys import files
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import KeySettings

ATTEMPTS = 3


def private(path: Path) -> Signer:
    if not files.is_encrypted(path.read_bytes()):
        return files.signer_of(files.load(path, None))
    for passphrase in _passphrases(path):
        with suppress(Unavailable):
            return files.signer_of(files.load(path, passphrase))
    raise TinyshipError(
        f"{path} is encrypted, and its passphrase was neither typed nor in TINYSHIP_ROOT_PASSPHRASE."
    )


def _passphrases(path: Path) -> Iterator[SecretStr | None]:
    """Each root may have its own, and one that is still on the server has the server's."""
    settings = KeySettings()
    yield from (settings.root_passphrase, settings.key_passphrase)
    for attempt in range(ATTEMPTS if sys.stdin.isatty() else 0):
        question = "That is not it. Try again" if attempt else f"Passphrase of {path}"
        yield SecretStr(click.prompt(question, hide_input=True, err=True))


def new_passphrase(path: Path) -> SecretStr | None:
    if (passphrase := KeySettings().root_passphrase) or not sys.stdin.isatty():
        return passphrase
    question = f"Passphrase for {path}, or Enter for none"
    typed = click.prompt(
        question, "", hide_input=True, confirmation_prompt=True, show_default=False, err=True
    )
    return SecretStr(typed) if typed else None


def remark_if_plain(path: Path) -> None:
    if not files.is_encrypted(path.read_bytes()):
        note(f"{path} is not encrypted: whoever reads it holds that root.")


def in_token(public_keys: Iterable[bytes]) -> list[Signer]:
    token = KeySettings().token()
    return [found for key in public_keys if token and (found := token.find(Role.ROOT, key))]


def create(path: Path, pkcs11: bool) -> tuple[bytes, Path]:
    """A new root key, and the file with its public half. In a token, it has only that file."""
    published = path.with_suffix(".pub")
    if taken := next((file for file in (path, published) if file.exists()), None):
        raise TinyshipError(f"{taken} exists, and a key is never written over. Choose another name.")
    if not path.parent.is_dir():
        raise TinyshipError(f"There is no folder {path.parent}. Is the drive mounted?")
    if pkcs11:
        if (token := KeySettings().token()) is None:
            raise TinyshipError("--pkcs11 needs TINYSHIP_PKCS11_MODULE and TINYSHIP_PKCS11_PIN.")
        public_key = token.create(Role.ROOT).public_key
    elif path == published:
        raise TinyshipError(f"Name the private key's file, such as {path.with_suffix('.pem')}.")
    else:
        key = files.generate(Role.ROOT)
        files.write(path, files.encode(key, new_passphrase(path)))
        remark_if_plain(path)
        public_key = files.signer_of(key).public_key
    files.write(published, Roots((public_key,)).pem(), mode=0o644)
    return public_key, published
