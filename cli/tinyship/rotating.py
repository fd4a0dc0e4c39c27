"""A rotation as the operator's machine sees it. The document is put together here, never by the server."""

import os
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path

from tinyship import root_keys
from tinyship.client import Client
from tinyship.errors import TinyshipError
from tinyship.exported import read_roots
from tinyship.output import confirm, emit, note
from tinyship.saving import holds_private_key, saving
from tinyship_protocol.cose import Signer, key_id
from tinyship_protocol.log import entries
from tinyship_protocol.log.roots import Chain
from tinyship_service.keys import vouching
from tinyship_service.keys.proposal import Proposal, following
from tinyship_service.keys.roles import COORDINATORS, ONLINE, Role


class Rotation:
    def __init__(self, server: Client) -> None:
        self._server = server
        overview = server.keys()
        self._root_file = overview["root_file"]
        self._history = list(map(b64decode, overview["documents"]))
        self.current = Chain(self._history).newest

    def key(self, typed: str) -> tuple[Role, bytes]:
        """The key in force that has this id."""
        for role in Role:
            for key in role.keys(self.current):
                if key_id(key).hex() == typed.strip().lower():
                    return role, key
        raise TinyshipError(f"No key in force has the id {typed!r}. See `tinyship keys list`.")

    def distrust_from(self, when: str) -> int:
        """The entry that `--since` means. What it covers is shown, since all else is signed again."""
        index = self._entry_at(when.strip())
        names = [
            f"{release['model']}@{release['version']} for profile {release['profile']}"
            for release in self._server.releases(status="signed")
            if release["log_index"] >= index
        ]
        note(
            f"Signed since then, and to be revoked: {', '.join(names)}."
            if names
            else "No release in force was signed since then. A time is UTC unless it names an offset."
        )
        return index

    def _entry_at(self, when: str) -> int:
        """A log entry's number as it is, or the first entry at or after a time."""
        size = int(self._server.checkpoint()["size"])
        if when.isdecimal():
            if int(when) > size:
                raise TinyshipError(
                    f"--since {when} is past the end of the log, which has {size} entries. "
                    "Write a date as 2027-03-01."
                )
            return int(when)
        try:
            since = entries.read_time(when)
        except ValueError as error:
            raise TinyshipError(f"--since takes a log entry's number or a time: {error}.") from None
        first = next(self._server.audit_entries(1, since=since, oldest_first=True), None)
        return int(first["index"]) if first else size

    def run(
        self,
        roles: Sequence[Role],
        kept_roots: Sequence[bytes],
        distrust_from: int | None,
        *,
        roots: Sequence[Path],
        new_roots: Sequence[Path],
        threshold: int | None,
        raise_epoch: bool,
        log_key_lost: bool,
        out: Path | None,
    ) -> None:
        signers = list(map(root_keys.private, roots or self._root_on_server()))
        added: list[bytes] = []
        for path in new_roots:
            if holds_private_key(path):
                signers.append(root_keys.private(path))
                added.append(signers[-1].public_key)
            else:
                added += read_roots(path).keys
        keys = {Role.ROOT: tuple(dict.fromkeys((*kept_roots, *added)))}
        if not keys[Role.ROOT]:
            raise TinyshipError("Name the new root with --new-root. `tinyship keys new-root FILE` makes one.")

        def propose() -> Proposal:
            payload = following(self.current, keys, threshold, raise_epoch)
            return Proposal(self._history, payload, distrust_from)

        # Wrong or missing roots are refused before the server makes a key.
        draft = propose()
        if not any(role in ONLINE for role in roles) and not any(draft.changes()):
            raise TinyshipError("That changes nothing: --new-root names a root in force. Give a new key.")
        signers += root_keys.in_token(draft.roots)
        draft.require_roots(signers)
        if (lacking := draft.lacking(signers)) and out is None:
            raise TinyshipError(
                f"This needs root signatures: {' and '.join(lacking)}. Give each key with --root FILE, "
                "or write a proposal with --out FILE and take it to `tinyship keys sign`."
            )
        keys |= {role: (self._new_key(role, log_key_lost),) for role in ONLINE if role in roles}
        proposal = propose()
        if signers:
            sign(proposal, signers)
        if out is None:
            put_in_force(self._server, proposal)
        else:
            save(proposal, out)

    def _root_on_server(self) -> list[Path]:
        path = Path(self._root_file or "")
        current = path.stem in (key_id(key).hex() for key in self.current.root_keys)
        return [path] if current and os.access(path, os.R_OK) else []

    def _new_key(self, role: Role, log_key_lost: bool) -> bytes:
        made = self._server.create_key(role)
        key = bytes.fromhex(made["public_key"])
        if role is Role.LOG and log_key_lost:
            note(f"Check that the coordinator's own log says that it made the key {key_id(key).hex()}.")
        elif role in COORDINATORS:
            vouching.require(self.current, key, bytes.fromhex(made["voucher"] or ""))
        return key


def sign(proposal: Proposal, signers: Sequence[Signer]) -> None:
    """Show what the signatures will mean, and ask first."""
    proposal.require_roots(signers)
    trust = proposal.trust
    note(f"Trust version {trust.version} of fleet {trust.fleet.hex()}, fingerprint {proposal.fingerprint}:")
    for change in proposal.changes():
        note(f"  {change}")
    if not any(proposal.follows_signature_of(signer.public_key) for signer in signers):
        note(
            "Your key signed no earlier version. Check with another holder that the version in force has "
            f"the fingerprint {proposal.chain.versions[-1].id.hex()}."
        )
    confirm("Sign it? Devices that take it never go back.")
    for signer in signers:
        proposal.sign(signer)


def save(proposal: Proposal, path: Path) -> None:
    with saving(path) as file:
        file.write(proposal.written())
    lacking = proposal.lacking()
    step = (
        f"It needs root signatures: {' and '.join(lacking)}. Take it to `tinyship keys sign`."
        if lacking
        else "It is fully signed. Put it in force with `tinyship keys import`."
    )
    emit(_summary(proposal) | {"file": str(path), "lacking": lacking}, f"Wrote {path}. {step}")


def put_in_force(server: Client, proposal: Proposal) -> None:
    outcome = server.import_trust(proposal.signed(), proposal.distrust_from)
    again, revoked = outcome["signed_again"], outcome["revoked"]
    lines = [f"Trust version {proposal.trust.version} is in force. Devices take it at their next check-in."]
    lines += [f"  signed again: {name}" for name in again] + [f"  revoked: {name}" for name in revoked]
    emit(_summary(proposal) | {"signed_again": again, "revoked": revoked}, "\n".join(lines))
    note("Back up the server now: an older backup lacks the keys that devices will ask for.")


def _summary(proposal: Proposal) -> dict[str, object]:
    return {
        "trust_version": proposal.trust.version,
        "fingerprint": proposal.fingerprint,
        "changes": list(proposal.changes()),
    }
