"""Making patches. The encoder knows a model's tensors; `tinyship_protocol.delta`, which applies them, does not.

`arrays` pairs the new model's weights and scales with the old one's, `alignment` matches the bytes between
them, `numbers` and `runs` describe both in the format's terms, and `encoder` packs and checks the result.
"""

from tinyship_worker.delta.encoder import Patch, make

__all__ = ["Patch", "make"]
