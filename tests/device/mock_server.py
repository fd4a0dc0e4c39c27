"""The device API in a few lines, with real signatures and a handle on everything that a test may bend."""

import hashlib
import io
import json
import os
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tinyship_device.transport import Response
from tinyship_protocol import bundle, cbor, documents, verify
from tinyship_protocol.documents import (
    Action,
    Directive,
    Encoding,
    Order,
    OrderItem,
    Release,
    Runtime,
    Transfer,
    Trust,
)
from tinyship_protocol.messages import CheckIn, DeviceProfile, Enrolment, EnrolmentToken, Phase, Welcome
from tinyship_protocol.p256 import P256Signer


def sha256(data):
    return hashlib.sha256(data).digest()


@dataclass(frozen=True)
class Published:
    release: Release
    data: bytes
    transfer: Transfer

    @property
    def id(self):
        return sha256(cbor.encode(self.release))


class MockServer:
    """Also a `Transport`. It keeps nothing about a device, so one server can answer any number of clones."""

    def __init__(self, runtime=Runtime.TFLM):
        self.fleet, self.epoch = os.urandom(16), 0
        self.root, self.release_key, self.director = P256Signer(), P256Signer(), P256Signer()
        self.profile = DeviceProfile(name="default", runtime=runtime)
        self.trusts, self.releases, self.blobs, self.credentials = [], {}, {}, {}
        self.order = self.last_check_in = None
        self.stage_only = False
        self.requests, self.signed_models = [], []
        self.bend = {}  # by route: a function from the answer's body to another body, or to a whole answer
        self.issue_trust()

    def issue_trust(self, signers=None, **changes):
        self.trust = Trust(
            format=1,
            fleet=self.fleet,
            version=len(self.trusts) + 1,
            root_keys=(self.root.public_key,),
            root_threshold=1,
            release_keys=(self.release_key.public_key,),
            director_keys=(self.director.public_key,),
            log_keys=(bytes(32),),
            epoch=self.epoch,
        )
        self.trust = replace(self.trust, **changes)
        self.trusts.append(verify.pack_trust([documents.sign(self.trust, s) for s in signers or [self.root]]))

    def rotate(self):
        """Replace every key, and sign the releases again."""
        old_root = self.root
        self.root, self.release_key, self.director = P256Signer(), P256Signer(), P256Signer()
        self.issue_trust([old_root, self.root])
        for name, signed in self.releases.items():
            self.releases[name] = documents.sign(verify.read_release(signed).document, self.release_key)

    @property
    def token(self):
        return str(EnrolmentToken(bytes(16), sha256(cbor.encode(self.trust))))

    def publish(self, data, version, model="wakeword", signer=None, **changes):
        release = Release(
            format=1,
            fleet=self.fleet,
            model=model,
            version=version,
            profile=self.profile.name,
            runtime=self.profile.runtime,
            epoch=self.epoch,
            security_version=0,
            size=len(data),
            sha256=sha256(data),
            contract_sha256=bytes(32),
            report_sha256=bytes(32),
        )
        published = Published(replace(release, **changes), data, self._offer(Encoding.RAW, data))
        self.releases[published.id] = documents.sign(published.release, signer or self.release_key)
        self.signed_models.append(data)
        return published

    def encoded(self, published, patch, base=None):
        """The same release, offered as `patch`: a compressed file, or a patch from `base`."""
        transfer = self._offer(Encoding.PATCH if base else Encoding.COMPRESSED, patch)
        return replace(published, transfer=replace(transfer, base_sha256=base and base.release.sha256))

    def _offer(self, encoding, blob):
        self.blobs[sha256(blob)] = blob
        return Transfer(encoding=encoding, size=len(blob), sha256=sha256(blob))

    def roll_out(self, *group, action=Action.STAGE):
        items = tuple(
            OrderItem(
                model=p.release.model,
                release_id=p.id,
                transfer=None if action is Action.DISCARD else p.transfer,
            )
            for p in group
        )
        self.order = Order(id=os.urandom(16), action=action, items=items)

    def bundle(self, published):
        trusts = {bundle.trust_member(version): data for version, data in enumerate(self.trusts, 1)}
        return bundle.pack(
            {bundle.MODEL: published.data, bundle.RELEASE: self.releases[published.id]} | trusts
        )

    def reported(self, model="wakeword"):
        return next(report for report in self.last_check_in.models if report.model == model)

    def directive(self, check_in, signer=None, **changes):
        directive = Directive(
            format=1,
            fleet=self.fleet,
            device=check_in.device,
            nonce=check_in.nonce,
            trust_version=len(self.trusts),
            next_poll=1,
            order=self.next_order(check_in),
        )
        return documents.sign(replace(directive, **changes), signer or self.director)

    def next_order(self, check_in):
        order = self.order
        if order is None or order.action is not Action.STAGE:
            return order
        running = {r.active.release_id for r in check_in.models if r.active}
        phases = {r.order.phase for r in check_in.models if r.order and r.order.id == order.id}
        if all(item.release_id in running for item in order.items) or Phase.REVERTED in phases:
            return None
        staged = phases and phases <= {Phase.STAGED, Phase.DEFERRED}
        return replace(order, action=Action.ACTIVATE) if staged and not self.stage_only else order

    def answer(self, path, headers, body):
        """A status, headers and a body: bytes, or anything with `read`."""
        route, _, name = path.removeprefix("/device/v1/").partition("/")
        self.requests.append((route, headers.get("range")))
        status, fields, data = 200, {}, None
        if route == "enroll":
            enrolment = cbor.decode(Enrolment, body)
            digest = enrolment.credential_sha256
            if self.credentials.setdefault(enrolment.device, digest) != digest:
                return 409, {}, json.dumps({"detail": "that id is taken"}).encode()
            data = cbor.encode(Welcome(format=1, profile=self.profile, trust=self.trusts[-1]))
        elif route == "check-in":
            self.last_check_in = cbor.decode(CheckIn, body)
            data = self.directive(self.last_check_in)
        elif route == "profile":
            data = cbor.encode(self.profile)
        elif route == "trust":
            data = dict(enumerate(self.trusts, 1)).get(int(name))
        elif route == "releases":
            data = self.releases.get(bytes.fromhex(name))
        elif route == "blobs" and (data := self.blobs.get(bytes.fromhex(name))) and "range" in headers:
            start = int(headers["range"].removeprefix("bytes=").removesuffix("-"))
            fields = {"content-range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            status, data = 206, data[start:]
        if data is None:
            return 404, {}, json.dumps({"detail": "not found"}).encode()
        data = self.bend.get(route, bytes)(data)
        return data if isinstance(data, tuple) else (status, fields, data)

    @contextmanager
    def __call__(self, method, path, headers, body):
        status, fields, data = self.answer(path, headers, body)
        yield Response(status, fields, io.BytesIO(data) if isinstance(data, bytes) else data)
