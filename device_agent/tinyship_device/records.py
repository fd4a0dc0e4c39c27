"""What a device writes down about itself: its identity and its boot record. Both are canonical CBOR."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated

from tinyship_protocol.cbor import U32, Digest, Within, key
from tinyship_protocol.documents import FORMAT, DeviceId, Floor, Format, Name
from tinyship_protocol.messages import MAX_MODELS, Bank, BankState, Code, OrderReport, SlotSizes

Secret = Annotated[bytes, Within(32, 32)]
Sizes = Annotated[tuple[SlotSizes, ...], Within(0, MAX_MODELS)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    format: Format = key(1)
    device: DeviceId | None = key(2, None)  # with the next three, absent until the device has enrolled
    secret: Secret | None = key(3, None)
    first_trust_id: Digest | None = key(4, None)
    first_trust_version: U32 = key(5, 0)
    offered_secret: Secret | None = key(6, None)  # of an enrolment whose reply has not arrived
    profile: Name | None = key(7, None)
    limits: Sizes = key(8, ())  # the profile's bank and arena sizes
    layout: Sizes = key(9, ())  # the slots in their order on flash, with the size of each one's banks

    def limit(self, model: str) -> SlotSizes:
        return next((sizes for sizes in self.limits if sizes.model == model), SlotSizes(model=model))


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    transfer: Digest = key(1)
    fetched: U32 = key(2, 0)  # bytes of the transfer
    written: U32 = key(3, 0)  # bytes of the bank


@dataclass(frozen=True, slots=True, kw_only=True)
class BankRecord:
    bank: Bank = key(1)
    state: BankState = key(2)
    release_id: Digest = key(3)
    group: U32 = key(4, 0)  # shared by the banks that went on trial together
    checkpoint: Checkpoint | None = key(5, None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Slot:
    model: Name = key(1)
    floor_epoch: U32 = key(2, 0)
    floor_security_version: U32 = key(3, 0)
    active: BankRecord | None = key(4, None)  # on trial or confirmed
    spare: BankRecord | None = key(5, None)
    order: OrderReport | None = key(6, None)
    fault: Code = key(7, 0)
    attempts: U32 = key(8, 0)

    @property
    def floor(self) -> Floor:
        return Floor(self.floor_epoch, self.floor_security_version)

    @property
    def spare_bank(self) -> Bank:
        if self.active:
            return Bank.B if self.active.bank is Bank.A else Bank.A
        return self.spare.bank if self.spare else Bank.A


@dataclass(frozen=True, slots=True, kw_only=True)
class BootRecord:
    format: Format = key(1)
    slots: Annotated[tuple[Slot, ...], Within(0, MAX_MODELS)] = key(2, ())

    def slot(self, model: str) -> Slot:
        return next((slot for slot in self.slots if slot.model == model), None) or Slot(model=model)

    def updated(self, slots: Iterable[Slot]) -> "BootRecord":
        return replace(self, slots=tuple({slot.model: slot for slot in (*self.slots, *slots)}.values()))


NO_IDENTITY = Identity(format=FORMAT)
NO_SLOTS = BootRecord(format=FORMAT)
