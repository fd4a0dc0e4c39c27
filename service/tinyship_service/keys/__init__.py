"""Signing keys and the trust documents that name them: where they are kept, used and replaced."""
