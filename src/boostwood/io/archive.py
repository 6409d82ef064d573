"""The model file: a zip archive of a JSON header and the bytes of the arrays that it describes."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from boostwood import limits
from boostwood.atomic import replace_atomically
from boostwood.data.types import PathLike
from boostwood.io.packing import pack_value, unpack_value
from boostwood.io.zstd_frame import FrameReader, write_frame

FORMAT = "boostwood"
VERSION = 3  # The highest that `read_archive` accepts.
_HEADER = "boostwood.json"
_ARRAYS, _COMPRESSED = "arrays.bin", "arrays.zst"
_PADDING = "padding"
_CHUNK_BYTES = 2**20
# Parsed JSON can take this many times the bytes of its text.
_JSON_COST = 32
# A flag represents a column or a node, which takes this many more bytes once loaded.
_FLAG_COST = 24
# What zipfile, zlib, json and NumPy raise on corrupt input.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _UnsupportedFileError(ValueError):
    """The file cannot be read, for a reason that the message states in full."""


def write_archive(path: PathLike, document: object, version: int = 1) -> None:
    """Save a document atomically. Equal documents give equal bytes."""
    arrays: list[np.ndarray] = []
    content = {"format": FORMAT, "version": version, "document": pack_value(document, arrays)}
    header = json.dumps(content, separators=(",", ":")).encode()
    memory = _estimate_memory(len(header), sum(array.nbytes for array in arrays))
    memory += _FLAG_COST * sum(array.size for array in arrays if array.dtype == bool)
    limits.check_limit(memory, limits.MAX_MODEL_BYTES, "bytes in the model")
    with replace_atomically(path) as staging_path:
        _write_zip(staging_path, header, arrays)
        # `read_archive` rejects a file that is too small for its unpacked size.
        min_bytes = math.ceil((memory - limits.BASE_MODEL_BYTES) / limits.MAX_EXPANSION)
        if staging_path.is_file() and (padding := min_bytes - staging_path.stat().st_size) > 0:
            with zipfile.ZipFile(staging_path, "a") as zip_file:
                zip_file.writestr(zipfile.ZipInfo(_PADDING), bytes(padding))


def _write_zip(path: Path, header: bytes, arrays: list[np.ndarray]) -> None:
    method = zipfile.ZIP_DEFLATED
    with path.open("wb") as file, zipfile.ZipFile(file, "w", method, compresslevel=1) as zip_file:
        # Unlike `writestr`, `open` records no time of day.
        with zip_file.open(_HEADER, "w") as member:
            member.write(header)
        # Deflate takes ten times as long as Zstandard, most of it on bytes that do not shrink.
        with zip_file.open(zipfile.ZipInfo(_COMPRESSED), "w", force_zip64=True) as member:
            write_frame(member, [array.reshape(-1).view(np.uint8).data for array in arrays])


def _estimate_memory(header_bytes: int, array_bytes: int) -> int:
    return _JSON_COST * header_bytes + array_bytes


def read_archive(path: PathLike) -> object:
    """Load a document. A foreign, truncated, altered or newer file raises ValueError."""
    from compression.zstd import ZstdError

    with open(path, "rb") as file:
        start = file.read(30 + len(_HEADER))  # A zip names its first member at byte 30.
        if start[:4] != b"PK\3\4"[: len(start)] or not _HEADER.encode().startswith(start[30:]):
            raise ValueError(
                f"{path} is not a boostwood model file, or its start was altered. For a model of "
                "another library, use convert."
            )
        try:
            if not zipfile.is_zipfile(file):
                raise _UnsupportedFileError(
                    "is truncated or damaged: the end of the file is missing"
                )
            with zipfile.ZipFile(file) as zip_file:
                return _read_zip(zip_file, os.fstat(file.fileno()).st_size)
        except _UnsupportedFileError as error:
            raise ValueError(f"{path} {error}.") from None
        except (*_CORRUPTION_ERRORS, ZstdError) as error:
            raise ValueError(f"{path} is damaged or was altered: {error}.") from error


def _read_zip(zip_file: zipfile.ZipFile, file_bytes: int) -> object:
    header_bytes = _get_declared_size(zip_file, _HEADER)
    _check_memory(_estimate_memory(header_bytes, 0), file_bytes)
    with zip_file.open(_HEADER) as member:
        header = json.loads(member.read(header_bytes))
    _check_version(header)
    with _open_arrays(zip_file) as (stream, array_bytes):
        memory = _estimate_memory(header_bytes, array_bytes)
        _check_memory(memory, file_bytes)

        def read_next_array(dtype: np.dtype, size: int) -> np.ndarray:
            nonlocal memory
            memory += _FLAG_COST * size * (dtype.kind == "b")
            _check_memory(memory, file_bytes)
            return _read_array(stream, array_bytes, dtype, size)

        return unpack_value(header["document"], read_next_array)


@contextmanager
def _open_arrays(zip_file: zipfile.ZipFile) -> Iterator[tuple[IO[bytes] | FrameReader, int]]:
    """Yield the stream of array bytes, which must be read to its end, and its declared size."""
    name = _COMPRESSED if _COMPRESSED in zip_file.namelist() else _ARRAYS
    size = _get_declared_size(zip_file, name)
    with zip_file.open(name) as member:
        stream: IO[bytes] | FrameReader = member
        if name == _COMPRESSED:
            stream = FrameReader(member)
            size = stream.size
        yield stream, size
        # Reaching the end is also what makes zipfile verify the checksum.
        if stream.read(1) or member.read(1):
            raise ValueError("it holds more data than its header describes")


def _get_declared_size(zip_file: zipfile.ZipFile, name: str) -> int:
    entry = zip_file.getinfo(name)
    # zipfile does not bound the output of the other methods.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("unexpected compression method")
    return entry.file_size


def _check_memory(memory: int, file_bytes: int) -> None:
    allowance = limits.BASE_MODEL_BYTES + limits.MAX_EXPANSION * file_bytes
    if memory > min(allowance, limits.MAX_MODEL_BYTES):
        raise ValueError(f"it claims {memory:,} bytes, beyond the limit for a file of its size")


def _check_version(header: dict[str, object]) -> None:
    if header["format"] != FORMAT:
        raise _UnsupportedFileError("is not a boostwood model file")
    version = header["version"]
    if type(version) is not int or version < 1:
        raise ValueError("invalid format version")
    if version > VERSION:
        raise _UnsupportedFileError(
            f"was saved by a newer boostwood, in format {version}; this one reads formats "
            f"up to {VERSION}. Upgrade boostwood to open it"
        )


def _read_array(
    member: IO[bytes] | FrameReader, total: int, dtype: np.dtype, size: int
) -> np.ndarray:
    if size * dtype.itemsize > total - member.tell():
        raise ValueError("an array is larger than the data that is left")
    array = np.empty(size, dtype)
    buffer = array.view(np.uint8).data
    for start in range(0, len(buffer), _CHUNK_BYTES):
        chunk = buffer[start : start + _CHUNK_BYTES]
        chunk[:] = member.read(len(chunk))  # A short read raises ValueError here.
    return array
