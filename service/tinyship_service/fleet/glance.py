"""Telling at a glance that a check-in says nothing new.

Between two idle check-ins only the nonce and the metrics differ. If all the rest equals a report that was
read in full before, it needs no second reading.
"""

import dataclasses
import hashlib
import marshal
import re
from typing import Any, NamedTuple

from tinyship_protocol import cbor, names
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.messages import MAX_METRICS, CheckIn, Metric, ModelReport
from tinyship_service.fleet.presence import Metrics


def _keys(kind: Any, *fields: str) -> list[int]:
    keys = {field.name: field.metadata["key"] for field in dataclasses.fields(kind)}
    return [keys[name] for name in fields]


_NONCE, _MODELS = _keys(CheckIn, "nonce", "models")
_MODEL, _METRICS = _keys(ModelReport, "model", "metrics")
_NAME, _COUNT, _TOTAL = _keys(Metric, "name", "count", "total")
_is_name = re.compile(names.METRIC).fullmatch


class Glance(NamedTuple):
    nonce: bytes
    digest: bytes  # of all but the nonce and the metrics
    metrics: Metrics


def at(body: bytes) -> Glance | None:
    """None for anything unusual, which the full reader then accepts or names the fault of."""
    try:
        plain = cbor.loads(body)
        nonce = plain.pop(_NONCE)
        metrics = {m[_MODEL]: _metrics(m.pop(_METRICS)) for m in plain.get(_MODELS, ()) if _METRICS in m}
        digest = hashlib.blake2b(marshal.dumps(plain, 2), digest_size=16).digest()
    except (ProtocolError, AttributeError, LookupError, TypeError, ValueError):
        return None
    return Glance(nonce, digest, metrics) if type(nonce) is bytes and len(nonce) == 16 else None


def _metrics(plain: Any) -> dict[str, tuple[int, int]]:
    found = {}
    for metric in plain:
        name, count, total = metric[_NAME], metric[_COUNT], metric[_TOTAL]
        if not (type(count) is type(total) is int and 0 < count < 2**63 > abs(total) and _is_name(name)):
            raise ValueError(name)
        found[name] = count, total
    if not 0 < len(plain) <= MAX_METRICS:
        raise ValueError(len(plain))
    return found
