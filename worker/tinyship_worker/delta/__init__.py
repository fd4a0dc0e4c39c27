"""Making patches. Unlike the decoder in `tinyship_protocol.delta`, the encoder knows a model's tensors.

`arrays` finds a model's weights and scales, and `pairing` their counterparts in the old model. `alignment`
matches the bytes between them, and `plan` joins the two. `runs` and `numbers` put the plan in the format's
terms, and `encoder` packs and checks the result.
"""

from tinyship_worker.delta.encoder import Patch, make

__all__ = ["Patch", "make"]
