"""Root keys in the hands of the person who runs a command: as files, or in their PKCS#11 token."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click
from pydantic import SecretStr

from tinyship.errors import TinyshipError
from tinyship_protocol.cose import Signer
from tinyship_protocol.log.roots import Roots
from tinyship_service.keys import files
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import KeySettings


def private(path: Path) -> Signer:
    settings = KeySettings()
    passphrase = settings.root_passphrase or settings.key_passphrase
    if passphrase is None and files.is_encrypted(path.read_bytes()) and sys.stdin.isatty():
        passphrase = SecretStr(click.prompt(f"Passphrase of {path}", hide_input=True, err=True))
    return files.signer_of(files.load(path, passphrase, variable="TINYSHIP_ROOT_PASSPHRASE"))


def in_token(public_keys: Iterable[bytes]) -> list[Signer]:
    token = KeySettings().token()
    return [found for key in public_keys if token and (found := token.find(Role.ROOT, key))]


def create(path: Path, pkcs11: bool) -> tuple[bytes, Path]:
    """A new root key, and the file with its public half. In a token, it has only that file."""
    settings = KeySettings()
    published = path.with_suffix(".pub")
    if taken := next((file for file in (path, published) if file.exists()), None):
        raise TinyshipError(f"{taken} exists, and a key is never written over. Choose another name.")
    if pkcs11:
        if (token := settings.token()) is None:
            raise TinyshipError("--pkcs11 needs TINYSHIP_PKCS11_MODULE and TINYSHIP_PKCS11_PIN.")
        public_key = token.create(Role.ROOT).public_key
    elif path == published:
        raise TinyshipError(f"Name the private key's file, such as {path.with_suffix('.pem')}.")
    else:
        key = files.generate(Role.ROOT)
        files.write(path, files.encode(key, settings.root_passphrase))
        public_key = files.signer_of(key).public_key
    files.write(published, Roots((public_key,)).pem(), mode=0o644)
    return public_key, published
