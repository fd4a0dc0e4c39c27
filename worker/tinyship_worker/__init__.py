"""The worker: runs untrusted models in a sandbox and builds deltas. It holds no keys and no database."""
