"""Reading an old array as if its rows had the length of the new one's."""

from collections.abc import Callable

ReadBase = Callable[[int, int], bytes]


def read_rows(read: ReadBase, offset: int, length: int, row: int, old_row: int, column: int) -> bytes:
    """`length` bytes, from `column` of the old row at `offset` on. Rows are cut, or padded with zeros."""
    data = bytearray()
    while len(data) < length:
        wanted = min(row - column, length - len(data))
        present = min(wanted, old_row - column)
        data += read(offset + column, present).ljust(wanted, b"\0") if present > 0 else bytes(wanted)
        offset, column = offset + old_row, 0
    return bytes(data)
