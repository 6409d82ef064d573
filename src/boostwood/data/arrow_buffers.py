"""Zero-copy access to a column's buffers through Arrow's C stream interface, without PyArrow."""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Protocol


class ArrowColumn(Protocol):
    def __len__(self) -> int: ...

    def __arrow_c_stream__(self) -> object: ...


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p),
        ("name", c_char_p),
        ("metadata", c_void_p),
        ("flags", c_int64),
        ("n_children", c_int64),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class Chunk(ctypes.Structure):
    """An `ArrowArray`. A buffer is an address, or 0 if it is absent."""

    _fields_ = (
        ("length", c_int64),
        ("null_count", c_int64),
        ("offset", c_int64),
        ("n_buffers", c_int64),
        ("n_children", c_int64),
        ("buffers", POINTER(c_int64)),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class _Stream(ctypes.Structure):
    _fields_ = (
        ("get_schema", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", CFUNCTYPE(c_int, c_void_p, c_void_p)),
    )


_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def iterate_chunks(column: ArrowColumn) -> Iterator[tuple[bytes, Chunk]]:
    """Yield the format string of `column` with each chunk, which is valid until the next one."""
    capsule = column.__arrow_c_stream__()  # releases the stream when it is freed
    address = _get_capsule_pointer(capsule, b"arrow_array_stream")
    stream, schema, chunk = _Stream.from_address(address), _Schema(), Chunk()
    _check_status(stream.get_schema(address, ctypes.addressof(schema)))
    format_string = schema.format
    schema.release(ctypes.addressof(schema))
    while True:
        _check_status(stream.get_next(address, ctypes.addressof(chunk)))
        if not chunk.release:
            return
        try:
            yield format_string, chunk
        finally:
            chunk.release(ctypes.addressof(chunk))


def _check_status(error_code: int) -> None:
    if error_code:
        raise OSError(error_code, "Reading an Arrow column failed")
