"""What the encoder plans with: stretches of the new file, and where in the old one each comes from."""

from typing import NamedTuple

from tinyship_protocol.delta.layout import Element


class Rows(NamedTuple):
    """An array whose rows have changed length. All three are in bytes."""

    start: int
    length: int
    old_length: int


class Span(NamedTuple):
    start: int
    end: int
    shift: int | None  # Its counterpart starts at `start + shift` in the old file. None if it has none.
    element: Element | None = None  # Set for an array of numbers.
    kin: int | None = None  # The shift to another old array that it may be a multiple of.
    rows: Rows | None = None  # If set, `shift` holds only for the array's first row.
