"""The Merkle tree of RFC 9162, section 2.1, over SHA-256."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from hashlib import sha256
from typing import NamedTuple

from tinyship_protocol.log import LogError

HASH_BYTES = 32


class Node(NamedTuple):
    """The complete subtree of 2**level leaves that ends with leaf `last`. Its hash never changes."""

    last: int
    level: int


Lookup = Callable[[set[Node]], Mapping[Node, bytes]]


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\0" + entry).digest()


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def _fold(hashes: Sequence[bytes]) -> bytes:
    return reduce(lambda right, left: _parent(left, right), reversed(hashes))


def cover(start: int, end: int) -> list[Node]:
    """The complete subtrees that make up one subtree of the log, largest first."""
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        start += 1 << level
        nodes.append(Node(start - 1, level))
    return nodes


class Frontier:
    """The right edge of a tree: all that is needed to append to it and to know its root."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size = size
        self._hashes = list(hashes)  # of cover(0, size)

    def append(self, leaf: bytes) -> list[bytes]:
        """The hashes of the nodes that this leaf completes, from level 0 up."""
        completed = [leaf]
        carries = self.size
        while carries & 1:
            leaf = _parent(self._hashes.pop(), leaf)
            completed.append(leaf)
            carries >>= 1
        self._hashes.append(leaf)
        self.size += 1
        return completed

    @property
    def root(self) -> bytes:
        return _fold(self._hashes) if self.size else sha256().digest()


class _Step(NamedTuple):
    """The half of a subtree that is left aside on the way down from the root."""

    start: int
    end: int
    on_left: bool


def _descend(leaf: int, size: int, until_last: bool) -> tuple[tuple[int, int], list[_Step]]:
    """Walk down to a leaf, or only to the first subtree that ends with it. Steps come lowest first."""
    start, end, steps = 0, size, []
    while end != leaf + 1 or (start != leaf and not until_last):
        middle = start + 2 ** ((end - start - 1).bit_length() - 1)
        if leaf < middle:
            steps.append(_Step(middle, end, on_left=False))
            end = middle
        else:
            steps.append(_Step(start, middle, on_left=True))
            start = middle
    return (start, end), steps[::-1]


def _subtree_hashes(spans: list[tuple[int, int]], lookup: Lookup) -> list[bytes]:
    covers = [cover(start, end) for start, end in spans]
    hashes = lookup({node for nodes in covers for node in nodes})
    return [_fold([hashes[node] for node in nodes]) for nodes in covers]


def prove_inclusion(index: int, size: int, lookup: Lookup) -> list[bytes]:
    """Needs 0 <= index < size."""
    _, steps = _descend(index, size, until_last=False)
    return _subtree_hashes([step[:2] for step in steps], lookup)


def prove_consistency(old_size: int, size: int, lookup: Lookup) -> list[bytes]:
    """Needs 0 < old_size <= size."""
    reached, steps = _descend(old_size - 1, size, until_last=True)
    # Where the old tree is itself a subtree of the new one, the verifier already has its hash.
    return _subtree_hashes(([reached] if reached[0] else []) + [step[:2] for step in steps], lookup)


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    if 0 <= index < size:
        _, steps = _descend(index, size, until_last=False)
        if len(steps) == len(proof) and _climb(leaf, steps, proof)[1] == root:
            return
    raise LogError(f"The proof does not show that this is entry {index} of the {size} in the checkpoint.")


def verify_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    if 0 < old_size <= size:
        reached, steps = _descend(old_size - 1, size, until_last=True)
        hashes = list(proof) if reached[0] else [old_root, *proof]
        if len(hashes) == len(steps) + 1 and _climb(hashes[0], steps, hashes[1:]) == (old_root, root):
            return
    raise LogError(f"The log of {size} entries did not grow from the earlier one of {old_size}.")


def _climb(node: bytes, steps: list[_Step], siblings: Sequence[bytes]) -> tuple[bytes, bytes]:
    """The roots of the tree that ends with `node`, and of the whole tree."""
    prefix = whole = node
    for step, sibling in zip(steps, siblings, strict=True):
        if step.on_left:
            prefix, whole = _parent(sibling, prefix), _parent(sibling, whole)
        else:
            whole = _parent(whole, sibling)
    return prefix, whole
