"""The audit log as an outsider sees it: entries, the Merkle tree, checkpoints, proofs and exports."""


class LogError(Exception):
    """Something does not verify. The message names the first thing that is wrong."""
