"""What leaves the server to be verified elsewhere: the whole log, or one release with its proof."""

from collections.abc import Iterator

from sqlalchemy import func, select

from tinyship_protocol import bundle
from tinyship_protocol.cose import key_id
from tinyship_protocol.log import export
from tinyship_protocol.log.roots import public_pem
from tinyship_protocol.log.signatures import RELEASE_KEY
from tinyship_protocol.log.tree import HASH_BYTES
from tinyship_service.audit import proofs
from tinyship_service.audit.tables import CheckpointRow, EntryRow
from tinyship_service.errors import Conflict
from tinyship_service.keys import trust
from tinyship_service.releases import catalog
from tinyship_service.releases.tables import Status
from tinyship_service.server import Server
from tinyship_worker.blobs import BlobError

# A checkpoint is exported for each run of this many entries, to narrow down where a forgery is.
CHUNK = 1000

_ROWS = select(EntryRow.position, func.substr(EntryRow.hashes, 1, HASH_BYTES), EntryRow.entry).order_by(
    EntryRow.position
)


def log(server: Server, size: int) -> Iterator[bytes]:
    """The rows as they are, damaged or not, up to a checkpoint's size. No transaction outlasts a chunk."""
    yield export.header_line(size)
    for start in range(0, size, CHUNK):
        yield _chunk(server, start, min(start + CHUNK, size))
    with server.read() as session:  # an entry that no checkpoint covers is for the verifier to see too
        newest = select(func.max(CheckpointRow.size)).scalar_subquery()
        stray = _ROWS.where(EntryRow.position >= newest).limit(1)
        yield b"".join(export.entry_line(*row) for row in session.execute(stray))


def _chunk(server: Server, start: int, end: int) -> bytes:
    last = select(CheckpointRow.size, CheckpointRow.note).where(CheckpointRow.size.between(start + 1, end))
    with server.read() as session:
        rows = session.connection().execute(_ROWS.where(EntryRow.position.between(start, end - 1))).all()
        signed = session.execute(last.order_by(CheckpointRow.size.desc()).limit(1)).first()
    lines = [export.entry_line(*row) for row in rows]
    if signed:
        lines.insert(sum(row[0] < signed.size for row in rows), export.checkpoint_line(signed.note))
    return b"".join(lines)


def release_bundle(server: Server, release_id: int) -> bytes:
    with server.read() as session:
        if server.engine.dialect.name == "postgresql":  # a rotation must not fall between these reads
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        release = catalog.row(session, release_id)
        if not release.offered:
            state = (
                "no longer fits its profile" if release.status == Status.SIGNED else f"is {release.status}"
            )
            raise Conflict(
                f"{release.label} {state}, and only a release that devices may run is exported. "
                f"`tinyship audit trace {release.label}` gives its record."
            )
        assert release.document and release.model_signature and release.log_index is not None
        members = {
            bundle.RELEASE: release.document,
            bundle.REPORT: release.report,
            bundle.PROOF: proofs.inclusion(session, release.log_index).proof.encode(),
            bundle.MODEL_SIGNATURE: release.model_signature,
            **{bundle.trust_member(n): signed for n, signed in enumerate(trust.history(session), 1)},
        }
        for key in trust.current(session).document.release_keys:
            if key_id(key).hex() == release.key_id:
                members[RELEASE_KEY] = public_pem(key)
    try:
        return bundle.pack({bundle.MODEL: server.blobs.get(release.sha256), **members})
    except BlobError as error:
        raise Conflict(f"{release.label} cannot be exported: {error}.") from None
