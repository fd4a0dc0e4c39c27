"""All that a device keeps in flash: identity, trust, boot record, and the banks with their releases."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tinyship_device import boot
from tinyship_device.errors import DeviceError, FlashError, Unreadable
from tinyship_device.flash import Area, BankRegions, Flash, round_up
from tinyship_device.journal import Journal, program_verified
from tinyship_device.records import NO_IDENTITY, NO_SLOTS, BankRecord, BootRecord, Identity, Slot
from tinyship_protocol import cbor, names, verify
from tinyship_protocol.cose import MAX_DOCUMENT_BYTES
from tinyship_protocol.documents import Release, Trust
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.messages import MAX_MODELS, Bank, BankState, DeviceProfile, SlotSizes
from tinyship_protocol.verify import Opened

T = TypeVar("T")

READ_BYTES = 2**16
MAX_UNSIZED_BANK = 2**26  # on a raw chip, for a model that the profile gives no bank size


def hashes_to(read: Callable[[int, int], bytes], release: Release) -> bool:
    digest = hashlib.sha256()
    with suppress(Unreadable):
        for offset in range(0, release.size, READ_BYTES):
            digest.update(read(offset, min(READ_BYTES, release.size - offset)))
    return digest.digest() == release.sha256


class Storage:
    """Opening one writes nothing. Its attributes change only once the flash has."""

    def __init__(self, flash: Flash) -> None:
        self.flash = flash
        self._journals = {area: Journal(flash, area) for area in Area}
        self.identity = self._read(Area.IDENTITY, Identity) or NO_IDENTITY
        self.trust = self._read(Area.TRUST, Trust)
        record = self._read(Area.BOOT, BootRecord)
        if record and not boot.coherent(record):
            record = None
        self.records_lost = record is None and bool(self.identity.layout)
        self.record = record or NO_SLOTS

    def _read(self, area: Area, kind: type[T]) -> T | None:
        payload = self._journals[area].payload
        try:
            return None if payload is None else cbor.decode(kind, payload)
        except ProtocolError as error:
            # Its checksum holds, so this is not damage, and writing over it would lose a good state.
            raise FlashError(
                f"a newer agent wrote this device's records ({error}): upgrade this one"
            ) from None

    @property
    def opened_trust(self) -> Opened[Trust] | None:
        return Opened(self.trust, self._journals[Area.TRUST].payload or b"") if self.trust else None

    def recovered(self) -> BootRecord:
        """The boot record or, if every one is lost, what the banks themselves show."""
        if not self.records_lost:
            return self.record
        return boot.recover({sizes.model: self._sound_banks(sizes.model) for sizes in self.identity.layout})

    def settle(self) -> None:
        for journal in self._journals.values():
            journal.settle()

    def save_identity(self, identity: Identity) -> None:
        if identity != self.identity:
            self._journals[Area.IDENTITY].append(cbor.encode(identity))
            self.identity = identity

    def save_trust(self, trust: Opened[Trust]) -> None:
        if trust.payload != self._journals[Area.TRUST].payload:
            self._journals[Area.TRUST].append(trust.payload)
            self.trust = trust.document

    def commit(self, record: BootRecord) -> None:
        if record != self.record or self.records_lost:
            self._journals[Area.BOOT].append(cbor.encode(record))
        before, self.record, self.records_lost = self.record, record, False
        for slot in record.slots:
            spare = slot.spare
            if spare and spare.state is BankState.FAILED and spare != before.slot(slot.model).spare:
                # A boot with no records would try it again, and apart from the set that it failed in.
                with suppress(FlashError):
                    self.erase_release(slot.model, spare.bank)

    def declare(self, profile: str | None) -> None:
        """Take the firmware's word on what it can run. None leaves the profile as it is."""
        if profile is None or profile == self.identity.profile:
            return
        if not re.fullmatch(names.NAME, profile):
            raise DeviceError(f"{profile!r} is not a profile's name, as `tinyship profile list` shows them")
        self.save_identity(replace(self.identity, profile=profile, limits=()))

    def adopt(self, profile: DeviceProfile) -> None:
        """Take the server's bank and arena sizes, if they are for the profile that this firmware declares."""
        if profile.name == self.identity.profile:
            self.save_identity(replace(self.identity, limits=profile.slots))

    def admit(self, release: Release, profile: str | None = None) -> None:
        """Refuse a release that this device may not run, however well it is signed."""
        profile, floor = profile or self.identity.profile, self.record.slot(release.model).floor
        if release.profile != profile:
            why = f"the release is for profile {release.profile}, and this device has {profile}"
            raise ProtocolError(Failure.WRONG_PROFILE, why)
        if release.floor < floor:
            why = f"the release's epoch and security version {(*release.floor,)} are under {(*floor,)}"
            raise ProtocolError(Failure.UNDER_FLOOR, why)

    def bank(self, model: str, bank: Bank) -> BankRegions:
        layout = self.identity.layout
        for count, sizes in enumerate(layout, 1):
            if sizes.model == model:
                return self.flash.bank([earlier.bank for earlier in layout[:count]], bank)
        raise Unreadable(f"the flash has no slot for {model}")

    def signed_release(self, model: str, bank: Bank) -> bytes:
        """What a bank's metadata holds, which may be anything."""
        try:
            metadata = self.bank(model, bank).metadata
            return metadata.read(2, min(int.from_bytes(metadata.read(0, 2)), MAX_DOCUMENT_BYTES))
        except Unreadable:
            return b""

    def save_release(self, model: str, bank: Bank, signed: bytes) -> None:
        self.erase_release(model, bank)
        program_verified(self.bank(model, bank).metadata, 0, len(signed).to_bytes(2) + signed)

    def erase_release(self, model: str, bank: Bank) -> None:
        metadata = self.bank(model, bank).metadata
        metadata.erase(0, metadata.size)
        metadata.sync()

    def release(self, model: str, bank: BankRecord) -> Release | None:
        """The record's id vouches for it, so a key that was dropped since stops nothing."""
        try:
            opened = verify.read_release(self.signed_release(model, bank.bank))
        except ProtocolError:
            return None
        return opened.document if opened.id == bank.release_id else None

    def holds(self, bank: Bank, release: Release) -> bool:
        try:
            held = self.bank(release.model, bank).hold(release.size)
        except Unreadable:
            return False
        try:
            return held.size == release.size and hashes_to(held.read, release)
        finally:
            held.release()

    def check(self, slot: Slot, bank: BankRecord) -> Failure:
        """Why this bank may not run, if there is a reason."""
        release = self.release(slot.model, bank)
        if release and release.profile != self.identity.profile:
            return Failure.WRONG_PROFILE
        if not release or not self.holds(bank.bank, release):
            return Failure.BANK_CORRUPT
        return Failure.UNDER_FLOOR if release.floor < slot.floor else Failure.NONE

    def _sound_banks(self, model: str) -> dict[Bank, Opened[Release]]:
        """Those that prove themselves by signature and hash, with no boot record to vouch for them."""
        sound = {}
        for bank in Bank if self.trust else ():
            with suppress(ProtocolError):
                opened = verify.release(self.required_trust(), self.signed_release(model, bank))
                release = opened.document
                if (release.model, release.profile) == (model, self.identity.profile):
                    sound[bank] = opened
        return {bank: opened for bank, opened in sound.items() if self.holds(bank, opened.document)}

    def required_trust(self) -> Trust:
        if self.trust is None:
            raise FlashError("the device has lost its trust document: it needs its server to get it back")
        return self.trust

    def in_service(self) -> bool:
        """Whether any bank in use holds a release for the present profile."""
        return any(
            (release := self.release(slot.model, bank)) and release.profile == self.identity.profile
            for slot in self.record.slots
            for bank in (slot.active, slot.spare)
            if bank
        )

    def reserve(self, release: Release) -> None:
        """See that the model has a slot whose banks take this release."""
        limit = self.identity.limit(release.model).bank
        if limit and release.size > limit:
            raise _too_large(release, limit)
        layout = self.identity.layout
        present = next((sizes.bank for sizes in layout if sizes.model == release.model), None)
        if present is not None and (present == 0 or release.size <= present):
            return
        if present is None and (bank := self._bank_after(layout, release)) is not None:
            # A layout with no boot record at all would look like lost records.
            self.commit(self.record.updated([self.record.slot(release.model)]))
        elif self.in_service() or (bank := self._bank_after((), release)) is None:
            raise _too_large(release, present or 0)
        else:
            # New firmware needs other sizes, and nothing here is of use to it: start the layout afresh.
            self.commit(NO_SLOTS.updated(replace(s, active=None, spare=None) for s in self.record.slots))
            layout = ()
        self.save_identity(
            replace(self.identity, layout=(*layout, SlotSizes(model=release.model, bank=bank)))
        )

    def _bank_after(self, layout: tuple[SlotSizes, ...], release: Release) -> int | None:
        """The bank size of one more slot for this release, or None if there is no room for one."""
        if len({release.model, *(named.model for named in layout), *(s.model for s in self.record.slots)}) > (
            MAX_MODELS
        ):
            return None
        room = self.flash.room([sizes.bank for sizes in layout])
        if room is None:
            return 0
        limit = self.identity.limit(release.model).bank
        bank = round_up(limit, self.flash.erase_size) or min(room, MAX_UNSIZED_BANK)
        return bank if release.size <= bank <= room else None

    def wipe(self) -> None:
        """Forget every model and floor."""
        self.commit(NO_SLOTS)
        for sizes in self.identity.layout:
            for bank in Bank:
                with self.bank(sizes.model, bank).rewrite(0):
                    self.erase_release(sizes.model, bank)
        self.save_identity(replace(self.identity, layout=()))


def _too_large(release: Release, bank: int) -> ProtocolError:
    room = f"its bank takes {bank}" if bank else "the device has no room for two banks of that size"
    return ProtocolError(Failure.TOO_LARGE, f"{release.model} has {release.size} bytes, and {room}")
