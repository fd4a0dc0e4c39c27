"""Steps 2 to 4 of an update: get one verified release into a model's spare bank."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from tinyship_device.errors import NetworkError, Unreadable
from tinyship_device.flash import Region, round_up
from tinyship_device.link import BlobReader, Link, read_up_to
from tinyship_device.records import BankRecord, Checkpoint
from tinyship_device.storage import Storage, hashes_to
from tinyship_device.transport import Body
from tinyship_protocol import delta
from tinyship_protocol.documents import Encoding, Release, Transfer
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.messages import BankState, OrderReport

Pieces = Iterator[tuple[bytes, delta.RestartPoint]]
GONE = (403, 404, 410, 416)
USABLE = (BankState.STAGED, BankState.CONFIRMED)


@dataclass(frozen=True, slots=True)
class Verified:
    """A release whose signature was just checked."""

    id: bytes
    release: Release
    signed: bytes


class Stager:
    def __init__(self, storage: Storage, verified: Verified, order: OrderReport | None) -> None:
        self._storage, self._verified, self._release = storage, verified, verified.release
        self._model = verified.release.model
        self._slot = replace(storage.record.slot(self._model), order=order)
        self._bank = self._slot.spare_bank

    def download(self, link: Link, transfer: Transfer | None) -> None:
        self._stage(lambda region: self._download(region, link, transfer))

    def copy(self, source: Body) -> None:
        def fill(region: Region) -> None:
            self._write(region, self._begin(self._release.sha256, resume=False), self._raw(source))

        self._stage(fill)

    def _stage(self, fill: Callable[[Region], None]) -> None:
        storage, spare, size = self._storage, self._slot.spare, self._release.size
        # Bytes that a cut may have torn can hash right once and wrong ever after, so they never count.
        stable = spare is not None and spare.state is not BankState.DOWNLOADING
        whole = stable and storage.holds(self._bank, self._release)
        usable = spare and spare.state in USABLE and spare.release_id == self._verified.id
        if whole and usable and storage.signed_release(self._model, self._bank) == self._verified.signed:
            return  # as it stands, so that a confirmed spare can still be fallen back on
        bank_size = storage.identity.limit(self._model).bank or size
        with storage.bank(self._model, self._bank).rewrite(bank_size) as region:
            if whole:
                self._record(Checkpoint(transfer=self._release.sha256, fetched=size, written=size))
            else:
                fill(region)
            storage.save_release(self._model, self._bank, self._verified.signed)
        self._record(None, BankState.STAGED)

    def _download(self, region: Region, link: Link, offered: Transfer | None) -> None:
        whole = Transfer(encoding=Encoding.RAW, size=self._release.size, sha256=self._release.sha256)
        # A device that has had to fall back to the whole model does not try the patch again.
        if offered and offered.encoding is not Encoding.RAW and not self._resumable(whole.sha256):
            try:
                return self._transfer(region, link, offered)
            except NetworkError as error:
                if error.status not in GONE:
                    raise
            except (ProtocolError, delta.PatchError, Unreadable):
                pass
        return self._transfer(region, link, whole)

    def _transfer(self, region: Region, link: Link, transfer: Transfer) -> None:
        with ExitStack() as stack:
            read_base, base_size = self._base(transfer, stack)
            start = self._begin(transfer.sha256, resume=True)
            source = stack.enter_context(
                closing(BlobReader(link, transfer.sha256, start.fetched, transfer.size))
            )
            if transfer.encoding is Encoding.RAW:
                pieces = self._raw(source, start.written)
            else:
                point = delta.RestartPoint(start.fetched, start.written)
                pieces = delta.decode(
                    source.read, read_base, base_size=base_size, size=self._release.size, start=point
                )
            self._write(region, start, pieces)

    def _base(self, transfer: Transfer, stack: ExitStack) -> tuple[Callable[[int, int], bytes], int]:
        if transfer.encoding is not Encoding.PATCH:
            return lambda offset, size: b"", 0
        active = self._slot.active
        base = self._storage.release(self._model, active) if active else None
        if not active or not base or base.sha256 != transfer.base_sha256:
            raise ProtocolError(Failure.BAD_PATCH, "the patch is not for the active bank")
        held = self._storage.bank(self._model, active.bank).hold(base.size)
        stack.callback(held.release)
        return lambda offset, size: held.read(offset, size).ljust(size), base.size

    def _raw(self, source: Body, offset: int = 0) -> Pieces:
        while piece := read_up_to(source, min(self._storage.flash.erase_size, self._release.size - offset)):
            offset += len(piece)
            yield piece, delta.RestartPoint(offset, offset)

    def _resumable(self, transfer: bytes) -> Checkpoint | None:
        spare = self._slot.spare
        checkpoint = spare.checkpoint if spare and spare.release_id == self._verified.id else None
        return checkpoint if checkpoint and checkpoint.transfer == transfer else None

    def _begin(self, transfer: bytes, resume: bool) -> Checkpoint:
        """Record that the spare is invalid, before the first byte of it changes."""
        start = (self._resumable(transfer) if resume else None) or Checkpoint(transfer=transfer)
        self._record(start)
        return start

    def _write(self, region: Region, start: Checkpoint, pieces: Pieces) -> None:
        sector, size = self._storage.flash.erase_size, self._release.size
        interval = max(min(4 * sector, 2**14), size // 32)
        saved = reached = start
        offset, pending = start.written, b""
        try:
            for piece, point in pieces:
                pending += piece
                count = len(pending) if point.output_offset == size else len(pending) // sector * sector
                if count:
                    _put(region, offset, pending[:count], sector)
                    offset, pending = offset + count, pending[count:]
                if not pending and offset < size:  # a restart can only erase from a sector's start
                    reached = replace(start, fetched=point.patch_offset, written=offset)
                if reached.written - saved.written >= interval:
                    region.sync()
                    self._record(saved := reached)
        except NetworkError:
            region.sync()
            self._record(reached)
            raise
        region.sync()
        if not hashes_to(region.read, self._release):
            self._record(None)
            raise ProtocolError(Failure.HASH_MISMATCH, "the model's bytes are not the ones that were signed")

    def _record(self, checkpoint: Checkpoint | None, state: BankState = BankState.DOWNLOADING) -> None:
        spare = BankRecord(bank=self._bank, state=state, release_id=self._verified.id, checkpoint=checkpoint)
        self._slot = replace(self._slot, spare=spare)
        self._storage.commit(self._storage.record.updated([self._slot]))


def _put(region: Region, offset: int, data: bytes, sector: int) -> None:
    region.erase(offset, round_up(len(data), sector))
    region.program(offset, data)
    if region.read(offset, len(data)) != data:
        raise Unreadable("the flash did not keep what was written: it may be worn out")
