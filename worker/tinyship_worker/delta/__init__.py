"""Making patches. Unlike the decoder in `tinyship_protocol.delta`, the encoder knows a model's tensors.

`arrays` pairs the new model's weights and scales with the old one's, `alignment` matches the bytes between
them, and `plan` joins the two. `runs` and `numbers` put the plan in the format's terms, and `encoder` packs
and checks the result.
"""

from tinyship_worker.delta.encoder import Patch, make

__all__ = ["Patch", "make"]
