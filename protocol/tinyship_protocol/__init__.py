"""Signed documents, wire messages, log proofs and patch decoding. Bytes in, values out; no I/O."""
