"""Bounds-checked reading of binary files: in sequence, and as FlatBuffers tables."""

import numpy as np
from numpy.typing import DTypeLike


class BinaryReader:
    def __init__(self, content: bytes, offset: int = 0) -> None:
        self.content, self.offset = content, offset

    def read_array(self, dtype: DTypeLike, count: int) -> np.ndarray:
        """Return a read-only view of the next `count` elements."""
        return np.frombuffer(
            self.content, dtype, count, self._skip_bytes(count * np.dtype(dtype).itemsize)
        )

    def read_bytes(self, count: int) -> bytes:
        return self.content[self._skip_bytes(count) : self.offset]

    def read_integer(self, dtype: str) -> int:
        return int(self.read_array(dtype, 1)[0])

    def _skip_bytes(self, n_bytes: int) -> int:
        """Skip `n_bytes`, and return the offset of the first."""
        start, self.offset = self.offset, self.offset + n_bytes
        if not 0 <= start <= self.offset <= len(self.content):
            raise ValueError("The model is truncated, or has an invalid offset or length.")
        return start


class FlatTable:
    """A FlatBuffers table. A field is selected by its index in the schema's declaration."""

    def __init__(self, content: bytes, reference: int = 0) -> None:
        """`reference` is the offset of the table's relative address. The root table's is 0."""
        self._content = content
        self._start = self._follow_reference(reference).offset
        vtable = self._start - BinaryReader(content, self._start).read_integer("<i4")
        size = BinaryReader(content, vtable).read_integer("<u2")
        self._field_offsets = BinaryReader(content, vtable).read_array("<u2", size // 2)[2:]

    def get_scalar(self, index: int, dtype: str, default: float = 0) -> float:
        if not (offset := self._find_field(index)):
            return default
        value: float = BinaryReader(self._content, offset).read_array(dtype, 1).item()
        return value

    def get_integer(self, index: int, default: int = 0) -> int:
        return int(self.get_scalar(index, "<i4", default))

    def get_vector(self, index: int, dtype: DTypeLike) -> np.ndarray:
        if not (offset := self._find_field(index)):
            return np.zeros(0, dtype)
        reader = self._follow_reference(offset)
        return reader.read_array(dtype, reader.read_integer("<u4"))

    def get_string(self, index: int) -> str:
        return self.get_vector(index, np.uint8).tobytes().decode()

    def get_table(self, index: int) -> "FlatTable":
        return FlatTable(self._content, self._find_field(index) or -1)

    def get_tables(self, index: int) -> list["FlatTable"]:
        if not (count := len(self.get_vector(index, "<u4"))):
            return []
        start = self._follow_reference(self._find_field(index)).offset + 4
        return [FlatTable(self._content, start + 4 * i) for i in range(count)]

    def _find_field(self, index: int) -> int:
        """Return the offset of a field, or 0 if it is absent."""
        offset = int(self._field_offsets[index]) if index < len(self._field_offsets) else 0
        return offset and self._start + offset

    def _follow_reference(self, offset: int) -> BinaryReader:
        distance = BinaryReader(self._content, offset).read_integer("<u4")
        return BinaryReader(self._content, offset + distance)
