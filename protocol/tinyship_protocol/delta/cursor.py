"""Reading fields from a source of bytes that may end too soon."""

from collections.abc import Callable

from tinyship_protocol.delta.arithmetic import unfold
from tinyship_protocol.delta.layout import PatchError

Read = Callable[[int], bytes]
MAX_VARINT_BYTES = 5


class Cursor:
    """Never reads ahead, so `offset` is where another reader can take over."""

    def __init__(self, read: Read, what: str, offset: int = 0) -> None:
        self._read = read
        self._what = what
        self.offset = offset

    def take(self, count: int) -> bytes:
        pieces = []
        self.offset += count
        while count:
            piece = self._read(count)
            if not piece:
                raise PatchError(f"{self._what} is cut short")
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def varint(self) -> int:
        value = 0
        for place in range(MAX_VARINT_BYTES):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return value & 0xFFFFFFFF
        raise PatchError(f"{self._what} holds a number of more than {MAX_VARINT_BYTES} bytes")

    def signed(self) -> int:
        return unfold(self.varint())
