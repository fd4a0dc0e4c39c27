"""`tinyship keys`"""

from base64 import b64decode
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tinyship.commands.local import data_option, local_actor, local_server
from tinyship.commands.remote import FILE, client
from tinyship.errors import Refused, TinyshipError
from tinyship.output import as_json, emit, json_option, moment, note, table, yes_option
from tinyship.saving import saving

NEW_FILE = click.Path(dir_okay=False, path_type=Path)
root_option = click.option(
    "--root", "roots", type=FILE, multiple=True, help="A private root key to sign with. May be repeated."
)


def rotation_options(function: Callable[..., None]) -> Callable[..., None]:
    options = (
        root_option,
        click.option(
            "--new-root", "new_roots", type=FILE, multiple=True, help="A root to trust: its key or .pub file."
        ),
        click.option("--threshold", type=click.IntRange(1, 8), help="How many roots must sign from now on."),
        click.option("--raise-epoch", is_flag=True, help="Let new releases pass any security version."),
        click.option(
            "--log-key-lost", is_flag=True, help="Take a log key that the old one cannot vouch for."
        ),
        click.option("--out", type=NEW_FILE, help="Only write a proposal, to be signed on another machine."),
        yes_option,
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


class KeysGroup(click.Group):
    """The rules for keys are the server's own, also where no server runs. Their refusals become ours."""

    def invoke(self, ctx: click.Context) -> Any:
        from tinyship_service.errors import Conflict, ServiceError

        try:
            return super().invoke(ctx)
        except ServiceError as error:
            raise (Refused if isinstance(error, Conflict) else TinyshipError)(str(error)) from None


@click.group(cls=KeysGroup)
def command() -> None:
    """Rotate and revoke signing keys. docs/keys.md has a runbook for each stolen key."""


@command.command("list")
@json_option
def list_keys() -> None:
    """List the keys in force, and those that were dropped."""
    found = client().keys()
    table(
        found["keys"],
        {
            "key": "id",
            "role": "role",
            "state": lambda k: f"dropped in version {k['dropped_in']}" if k["dropped_in"] else "in force",
            "since version": "added_in",
            "since (UTC)": lambda k: moment(k["added_at"]),
        },
        "No keys.",
    )
    if not as_json():
        click.echo(
            f"\nTrust version {found['trust_version']}, epoch {found['epoch']}, "
            f"root threshold {found['root_threshold']}\nFingerprint {found['fingerprint']}"
        )
    if found["root_file"]:
        note("The root key is still on the server. Take it off with `tinyship keys take-root FILE`.")


@command.command()
@click.argument(
    "roles",
    nargs=-1,
    required=True,
    type=click.Choice(["root", "release", "director", "log"], case_sensitive=False),
)
@rotation_options
def rotate(roles: tuple[str, ...], **options: Any) -> None:
    """Replace the keys of these roles on the live fleet. Releases are signed again, so rollback still works.

    For `root`, the --new-root keys replace all roots. A root key that is still on this server, or is in your
    PKCS#11 token, needs no --root.
    """
    from tinyship.rotating import Rotation
    from tinyship_service.keys.roles import Role

    rotation = Rotation(client())
    kept = () if "root" in roles else rotation.current.root_keys
    rotation.run(list(map(Role, roles)), kept, None, **options)


@command.command()
@click.argument("keys", metavar="KEY_ID...", nargs=-1, required=True)
@click.option("--since", metavar="TIME|ENTRY", help="Also revoke the releases that were signed from then on.")
@rotation_options
def revoke(keys: tuple[str, ...], since: str | None, **options: Any) -> None:
    """Drop stolen or lost keys. An online key is replaced at once; for a root, the other roots stay."""
    from tinyship.rotating import Rotation

    rotation = Rotation(client())
    roles, dropped = zip(*map(rotation.key, keys), strict=True)
    kept = [key for key in rotation.current.root_keys if key not in dropped]
    rotation.run(roles, kept, None if since is None else rotation.distrust_from(since), **options)


@command.command()
@click.argument("file", metavar="PROPOSAL", type=FILE)
@root_option
@yes_option
@json_option
def sign(file: Path, roots: tuple[Path, ...]) -> None:
    """Show what a proposal changes, and add root signatures to it. Needs no server."""
    from tinyship import root_keys, rotating
    from tinyship_service.keys.proposal import Proposal

    proposal = Proposal.read(file.read_bytes())
    if not (signers := list(map(root_keys.private, roots)) or root_keys.in_token(proposal.roots)):
        raise TinyshipError("There is no root key to sign with. Give one with --root FILE.")
    rotating.sign(proposal, signers)
    rotating.save(proposal, file)


@command.command("import")
@click.argument("files", metavar="PROPOSAL...", type=FILE, nargs=-1, required=True)
@json_option
def import_proposal(files: tuple[Path, ...]) -> None:
    """Put a signed proposal in force. Copies that were signed apart are joined."""
    from tinyship import rotating
    from tinyship_service.keys.proposal import Proposal

    proposal, *copies = (Proposal.read(file.read_bytes()) for file in files)
    for copy in copies:
        proposal.add(list(copy.signatures.values()))
    rotating.put_in_force(client(), proposal)


@command.command("new-root")
@click.argument("file", type=NEW_FILE)
@click.option("--pkcs11", is_flag=True, help="Make it in your token, and write only the .pub file.")
@json_option
def new_root(file: Path, pkcs11: bool) -> None:
    """Make a root key, with its public half in a .pub file beside it. Needs no server.

    TINYSHIP_ROOT_PASSPHRASE encrypts it. If that is not set, a terminal is asked.
    """
    from tinyship import root_keys
    from tinyship_protocol.cose import key_id

    public_key, published = root_keys.create(file, pkcs11)
    made = key_id(public_key).hex()
    emit(
        {"id": made, "public_file": str(published)},
        f"Made root key {made}. Trust it with `tinyship keys rotate root --new-root {published}`.",
    )


@command.command("take-root")
@click.argument("file", type=NEW_FILE)
@data_option
@json_option
def take_root(file: Path, data: Path | None) -> None:
    """Move the root key off the server, into FILE. Run it there; the server may stay up.

    TINYSHIP_ROOT_PASSPHRASE encrypts it. If that is not set, a terminal is asked.
    """
    from tinyship import root_keys
    from tinyship_protocol.cose import key_id
    from tinyship_service.keys import setup

    with local_server(data=data) as server:
        taken = key_id(setup.take_root(server, local_actor(), file, root_keys.new_passphrase)).hex()
    root_keys.remark_if_plain(file)
    emit(
        {"id": taken, "file": str(file)},
        f"Root key {taken} is now only in {file}. Keep two copies, away from this machine: "
        "without it, no key can ever be replaced.",
    )


@command.command("root-pub")
@click.argument("file", type=NEW_FILE)
@json_option
def root_pub(file: Path) -> None:
    """Write the root file of the trust version in force. Auditors need it after a key was stolen."""
    from tinyship_protocol.log.roots import Chain, Roots

    opened = Chain(map(b64decode, client().keys()["documents"])).versions[-1]
    with saving(file) as out:
        out.write(Roots.of(opened).pem())
    emit(
        {"file": str(file), "trust_version": opened.document.version, "fingerprint": opened.id.hex()},
        f"Wrote {file} for trust version {opened.document.version}, fingerprint {opened.id.hex()}.",
    )
