"""The audit log: recording changes, sequencing them into a signed Merkle tree, and reading them back."""
