"""One FlatBuffers verifier for every table of the schema, which decodes as it goes.

Nothing is read before it is known to lie inside the file, aligned. No table of the schema contains
itself, so the schema bounds the depth. Every visit is charged to a budget in proportion to the file, so
offsets that share or overlap their targets cannot multiply the work, here or in any later check.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from struct import Struct, calcsize, unpack_from
from typing import Any, NamedTuple

from tinyship_gate import limits
from tinyship_gate.findings import Malformed, error
from tinyship_gate.schema import TABLES, UNIONS

Row = dict[str, Any]


class _Absent(tuple[()]):
    """An empty vector that can be told from one that the file holds."""


ABSENT = _Absent()

_EMPTY = {"vector": ABSENT, "tables": ABSENT}
_VTABLE_BYTES = {
    name: 6 + 2 * max((slot for _, slot, _, _ in row), default=-1) for name, row in TABLES.items()
}
_MOST = {"SubGraph": limits.MAX_SUBGRAPHS, "Tensor": limits.MAX_TENSORS, "Operator": limits.MAX_OPERATORS}
_DAMAGED = "The file is damaged. Copy or convert it again."
_CUT_SHORT = "The file is cut short or damaged. Compare its size with the original's, and copy it again."


class _Fault(Exception):
    def __init__(self, *, code: str, message: str, fix: str = _DAMAGED) -> None:
        self.code, self.message, self.fix = code, message, fix
        self.path: list[str] = []


class _Plan(NamedTuple):
    """How to read the tables that have one vtable."""

    unpack: Callable[[bytes, int], tuple[Any, ...]]
    names: tuple[str, ...]
    defaults: Row
    size: int
    wide: tuple[int, ...]  # offsets of the 8-byte fields, whose alignment depends on the table's place
    links: tuple[tuple[str, int, str, Any, int], ...]  # name, offset, kind, detail, bytes in an item


@lru_cache(maxsize=1024)
def _plan(table: str, vtable: bytes) -> _Plan:
    offsets = unpack_from(f"<{len(vtable) // 2}H", vtable)
    defaults, present = {}, []
    for name, slot, kind, detail in TABLES[table]:
        defaults[name] = detail[1] if kind == "scalar" else _EMPTY.get(kind)
        if slot < len(offsets) and offsets[slot]:
            present.append((offsets[slot], name, kind, detail))
    present.sort()
    layout, end, wide, links = "<4x", 4, [], []
    for offset, name, kind, detail in present:
        code = detail[0] if kind == "scalar" else "I"
        if offset < end:
            raise _Fault(code="structure-vtable", message=f"The field {name} overlaps another.")
        if offset % min(calcsize(code), 4):
            raise _Fault(code="structure-alignment", message=f"The field {name} is not aligned.")
        layout += f"{offset - end}x{code}"
        end = offset + calcsize(code)
        if calcsize(code) == 8:
            wide.append(offset)
        if kind != "scalar":
            item = calcsize(detail) if kind == "vector" else 4 if kind == "tables" else 1
            links.append((name, offset, kind, detail, item))
    names = tuple(name for _, name, _, _ in present)
    return _Plan(Struct(layout).unpack_from, names, defaults, end, tuple(wide), tuple(links))


class _Walk:
    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)
        self.words = memoryview(data)[: len(data) & ~3].cast("i")
        self.budget = min(4 * len(data) + 2**18, limits.MAX_GRAPH_BYTES)
        self.counts: Counter[str] = Counter()
        self.plans: dict[tuple[str, int], _Plan] = {}

    def table(self, table: str, start: int) -> Row:
        """Scalars as they are, strings decoded, vectors as tuples, byte vectors as (offset, length)."""
        data, size, words = self.data, self.size, self.words
        if start & 3 or start + 4 > size:
            raise self.misplaced(start, 4)
        vtable = start - words[start >> 2]
        unpack, names, defaults, extent, wide, links = self.plans.get((table, vtable)) or self.plan(
            table, vtable
        )
        if start + extent > size:
            raise self.misplaced(start, extent)
        if wide and any((start + offset) & 7 for offset in wide):
            raise _Fault(code="structure-alignment", message="A 64-bit field is not aligned to 8 bytes.")
        row = defaults.copy()
        row.update(zip(names, unpack(data, start)))  # noqa: B905 (the keyword would slow the hottest line)
        for name, offset, kind, detail, item in links:
            try:
                if not (distance := row[name]):
                    raise _Fault(code="structure-bounds", message="Its offset points at itself.")
                at = start + offset + distance
                if kind == "table":
                    row[name] = self.table(detail, at)
                    continue
                if kind == "union":
                    row[name] = self.member(detail, row[f"{name}_type"], at)
                    continue
                if at & 3 or at + 4 > size:
                    raise self.misplaced(at, 4)
                count = words[at >> 2] & 0xFFFFFFFF
                first = at + 4
                end = first + count * item
                if end > size:
                    raise self.misplaced(at, end - at)
                if kind == "bytes":
                    row[name] = first, count
                    continue
                self.budget -= end - at
                if self.budget < 0:
                    raise self.exhausted()
                if kind == "vector":
                    row[name] = unpack_from(f"<{count}{detail}", data, first)
                    if detail == "f":
                        row.setdefault("float_vectors", {})[name] = first, count
                elif kind == "tables":
                    row[name] = self.tables(detail, first, count)
                elif end == size or data[end]:
                    raise _Fault(code="structure-string", message="The string does not end in a zero byte.")
                else:
                    row[name] = data[first:end].decode(errors="replace")
            except _Fault as fault:
                fault.path.append(f".{name}")
                raise
        return row

    def tables(self, table: str, first: int, count: int) -> list[Row]:
        self.counts[table] += count
        if self.counts[table] > (most := _MOST.get(table, limits.MAX_OTHER_TABLES)):
            message = f"The model has more than the limit of {most:,} {table} tables."
            raise _Fault(code="limit-exceeded", message=message, fix="Make the model smaller.")
        rows: list[Row] = []
        try:
            for distance in unpack_from(f"<{count}I", self.data, first):
                rows.append(self.table(table, first + distance))
                first += 4
        except _Fault as fault:
            fault.path.append(f"[{len(rows)}]")
            raise
        return rows

    def member(self, union: str, tag: int, at: int) -> Row | None:
        if tag >= len(UNIONS[union]):
            fix = "The file is damaged, or its converter is newer than this gate. Convert it again."
            raise _Fault(code="structure-union", message=f"{union} has no member {tag}.", fix=fix)
        return self.table(UNIONS[union][tag], at) if tag else None

    def plan(self, table: str, vtable: int) -> _Plan:
        if vtable + 4 > self.size:
            message = f"Its vtable is at byte {vtable:,}, but the file ends at {self.size:,}."
            raise _Fault(code="structure-vtable", message=message, fix=_CUT_SHORT)
        if vtable < 0 or vtable & 1:
            raise _Fault(code="structure-vtable", message=f"Its vtable cannot be at byte {vtable:,}.")
        length = self.data[vtable] | self.data[vtable + 1] << 8
        if length < 4 or length & 1 or vtable + length > self.size:
            raise _Fault(code="structure-vtable", message=f"Its vtable cannot be {length:,} bytes long.")
        # Slots past the known ones belong to a newer schema, and interpreters ignore them too.
        slots = self.data[vtable + 4 : vtable + min(length, _VTABLE_BYTES[table])]
        plan = self.plans[table, vtable] = _plan(table, slots)
        return plan

    def misplaced(self, at: int, extent: int) -> _Fault:
        end = at + extent
        if end <= self.size:
            return _Fault(
                code="structure-alignment", message=f"It starts at byte {at:,}, not a multiple of 4."
            )
        message = f"It reaches to byte {end:,}, but the file ends at {self.size:,}."
        if end > limits.MAX_MODEL_BYTES:
            return _Fault(code="structure-bounds", message=message)
        return _Fault(code="file-truncated", message=message, fix=_CUT_SHORT)

    def exhausted(self) -> _Fault:
        message = (
            "Names, shapes and scales, counted at each use, exceed the limit: "
            f"four times the file's size, or {limits.MAX_GRAPH_BYTES // 2**20} MiB."
        )
        return _Fault(
            code="limit-exceeded", message=message, fix="Make the model smaller, or convert it again."
        )


def verify(data: bytes) -> Row:
    """The root table with everything under it. Raises `Malformed` at the first fault in the structure."""
    try:
        return _Walk(data).table("Model", int.from_bytes(data[:4], "little"))
    except _Fault as fault:
        where = "model" + "".join(reversed(fault.path))
        raise Malformed(error(fault.code, where, fault.message, fault.fix)) from None
