from hashlib import sha256

import pytest

from tinyship_protocol.log import LogError, tree

LEAVES = [tree.leaf_hash(b"%d" % number) for number in range(40)]


def root(leaves):
    """RFC 9162's definition, as it is written."""
    if len(leaves) == 1:
        return leaves[0]
    split = max(2**power for power in range(8) if 2**power < len(leaves))
    return sha256(b"\1" + root(leaves[:split]) + root(leaves[split:])).digest()


def lookup(nodes):
    return {node: root(LEAVES[node.last + 1 - 2**node.level : node.last + 1]) for node in nodes}


def spoilt(proof):
    yield [*proof, bytes(32)]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], bytes(32), *proof[at + 1 :]]


def test_a_frontier_gives_the_root_at_every_size():
    frontier = tree.Frontier()
    for size, leaf in enumerate(LEAVES, 1):
        frontier.append(leaf)
        assert frontier.root == root(LEAVES[:size])


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9, 40])
def test_only_the_true_inclusion_proof_verifies(size):
    head = root(LEAVES[:size])
    for index in range(size):
        proof = tree.prove_inclusion(index, size, lookup)
        tree.verify_inclusion(LEAVES[index], index, size, proof, head)
        for claimed, wrong in [(index + 1, proof), *((index, other) for other in spoilt(proof))]:
            with pytest.raises(LogError):
                tree.verify_inclusion(LEAVES[index], claimed, size, wrong, head)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9, 40])
def test_only_the_true_consistency_proof_verifies(size):
    head = root(LEAVES[:size])
    for old in range(1, size + 1):
        proof, before = tree.prove_consistency(old, size, lookup), root(LEAVES[:old])
        tree.verify_consistency(old, before, size, head, proof)
        for claimed, wrong in [(bytes(32), proof), *((before, other) for other in spoilt(proof))]:
            with pytest.raises(LogError):
                tree.verify_consistency(old, claimed, size, head, wrong)
