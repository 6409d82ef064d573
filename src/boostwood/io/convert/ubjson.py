"""A parser of Universal Binary JSON (draft 12), as far as XGBoost writes it."""

import numpy as np

from boostwood.io.checks import require_valid
from boostwood.io.convert.binary import BinaryReader

_DTYPES = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def read_ubjson(content: bytes) -> object:
    """Return the document in `content`, with an array for each strongly typed list."""
    reader = BinaryReader(content)
    return _read_value(reader, reader.read_bytes(1))


def _read_value(reader: BinaryReader, marker: bytes) -> object:
    if marker == b"{":
        items = {}
        while (marker := reader.read_bytes(1)) != b"}":
            key = _read_string(reader, marker)
            items[key] = _read_value(reader, reader.read_bytes(1))
        return items
    if marker == b"[":
        return _read_list(reader)
    if marker == b"S":
        return _read_string(reader, reader.read_bytes(1))
    return _CONSTANTS[marker] if marker in _CONSTANTS else _read_numbers(reader, marker, 1).item()


def _read_list(reader: BinaryReader) -> object:
    marker = reader.read_bytes(1)
    if marker == b"$":
        item_marker = reader.read_bytes(1)
        require_valid(reader.read_bytes(1) == b"#", "UBJSON array")
        return _read_numbers(reader, item_marker, _read_length(reader, reader.read_bytes(1)))
    if marker == b"#":
        length = _read_length(reader, reader.read_bytes(1))
        return [_read_value(reader, reader.read_bytes(1)) for _ in range(length)]
    items = []
    while marker != b"]":
        items.append(_read_value(reader, marker))
        marker = reader.read_bytes(1)
    return items


def _read_numbers(reader: BinaryReader, marker: bytes, count: int) -> np.ndarray:
    require_valid(marker in _DTYPES, "UBJSON type")
    return reader.read_array(_DTYPES[marker], count)


def _read_length(reader: BinaryReader, marker: bytes) -> int:
    return int(_read_numbers(reader, marker, 1)[0])


def _read_string(reader: BinaryReader, length_marker: bytes) -> str:
    return reader.read_bytes(_read_length(reader, length_marker)).decode()
