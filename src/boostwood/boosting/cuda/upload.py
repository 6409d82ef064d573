"""Moving rows to the GPU a chunk at a time, so that it never holds a copy of the whole table."""

from collections.abc import Callable, Iterator

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood._jit.native import copy_from_address, read_address
from boostwood._jit.struct import UNSET, Bytes, Int64s2D, Struct
from boostwood._jit.vector import reinterpret, splat, store
from boostwood.boosting.cuda.arrays import DeviceColumn
from boostwood.boosting.cuda.device import STAGING_BYTES, get_device
from boostwood.data.encoded import count_features, count_rows
from boostwood.data.matrix_view import ADDRESS, IS_FLOAT32, STRIDE, MatrixView, create_matrix_view
from boostwood.data.types import Encoded
from boostwood.parallel.mapping import map_row_chunks
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool, run_step

ITEM_BYTES, OFFSET = 2, 3  # follow ADDRESS and STRIDE in `_PackArguments.sources`
MIN_CHUNK_BYTES = 1 << 20
BYTES_PER_THREAD = 1 << 18
BLOCK_ROWS = 256  # of strided columns, which stay in cache from one column to the next


class _PackArguments(Struct):
    """Copies columns of any stride to `staged`, each contiguous. A whole row may be one item."""

    thread_pool: ThreadPool
    sources: Int64s2D
    first_row: int = 0
    staged: Bytes = UNSET


@kernel
def _pack_rows(arguments: _PackArguments, rank: int) -> None:
    sources, first, last = (
        arguments.sources,
        arguments.thread_pool.row_bounds[rank],
        arguments.thread_pool.row_bounds[rank + 1],
    )
    for index in range(len(sources)):
        size = sources[index, ITEM_BYTES]
        if sources[index, STRIDE] == size:
            address = sources[index, ADDRESS] + (arguments.first_row + first) * size
            offset = sources[index, OFFSET] + first * size
            copy_from_address(arguments.staged, offset, address, (last - first) * size)
    for start in range(first, last, BLOCK_ROWS):
        for index in range(len(sources)):
            stride, size = sources[index, STRIDE], sources[index, ITEM_BYTES]
            address = sources[index, ADDRESS] + arguments.first_row * stride
            offset = sources[index, OFFSET]
            for row in range(start, min(start + BLOCK_ROWS, last) if stride != size else start):
                if size == 4:
                    word = splat(read_address(address + row * stride, np.int32), 1)
                    store(arguments.staged, offset + 4 * row, reinterpret(word, np.uint8))
                else:
                    pair = splat(read_address(address + row * stride, np.int64), 1)
                    store(arguments.staged, offset + 8 * row, reinterpret(pair, np.uint8))


def _describe_columns(encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
    """Return the `MatrixView.columns` of a dense table, and which of them are on the host."""
    if isinstance(encoded, np.ndarray):
        return create_matrix_view(encoded).columns, np.ones(encoded.shape[1], bool)
    on_host = np.array([not isinstance(column, DeviceColumn) for column in encoded])
    columns = [
        (column.address, column.stride, column.dtype.itemsize == 4)
        if isinstance(column, DeviceColumn)
        else (column.ctypes.data, column.strides[0], column.itemsize == 4)
        for column in encoded
    ]
    return np.array(columns, np.int64), on_host


def stream_table(
    encoded: Encoded, n_threads: int, extra_row_bytes: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each chunk's rows, and its `MatrixView.columns` in device memory.

    A chunk is valid for the kernels that are queued before the next one is requested. The caller
    needs `extra_row_bytes` of device memory for each row of a chunk.
    """
    device, n_rows = get_device(), count_rows(encoded)
    columns, on_host = _describe_columns(encoded)
    sizes = np.where(columns[on_host, IS_FLOAT32], 4, 8)
    row_bytes = int(sizes.sum())
    budget = min(max(n_rows * count_features(encoded), MIN_CHUNK_BYTES), STAGING_BYTES)
    chunk_rows = min(max(budget // max(row_bytes, extra_row_bytes, 1) & -2, 2), n_rows + 1 & -2)
    offsets = (np.cumsum(sizes) - sizes) * chunk_rows
    sources = np.column_stack([columns[on_host, :IS_FLOAT32], sizes, offsets])
    buffer = device.allocate_array(row_bytes * chunk_rows, np.uint8)
    columns[on_host, ADDRESS], columns[on_host, STRIDE] = buffer.ctypes.data + offsets, sizes
    if isinstance(encoded, np.ndarray) and encoded.flags.c_contiguous:
        sources = np.array([[encoded.ctypes.data, row_bytes, row_bytes, 0]])
        columns[:, ADDRESS] = buffer.ctypes.data + offsets // chunk_rows
        columns[:, STRIDE] = row_bytes
    with create_thread_pool(
        max(min(n_threads, buffer.nbytes // BYTES_PER_THREAD), 1)
    ) as thread_pool:
        arguments = _PackArguments(thread_pool=thread_pool, sources=sources)
        for start in range(0, n_rows, chunk_rows):
            stop = min(start + chunk_rows, n_rows)
            if row_bytes:
                with device.stage_upload(buffer) as arguments.staged:
                    arguments.first_row = start
                    thread_pool.row_bounds = (
                        np.arange(thread_pool.size + 1) * (stop - start) // thread_pool.size
                    )
                    run_step(thread_pool, _pack_rows, arguments)
            yield slice(start, stop), columns
            columns[~on_host, ADDRESS] += chunk_rows * columns[~on_host, STRIDE]


class ChunkTable:
    """The `MatrixView` of a chunk on the device. Its columns are uploaded when they change."""

    def __init__(self, n_columns: int) -> None:
        self._columns = np.zeros((n_columns, 3), np.int64)
        self._table = MatrixView(n_rows=0, columns=get_device().allocate_array(self._columns.shape))

    def update_table(self, rows: slice, columns: np.ndarray) -> MatrixView:
        if not np.array_equal(columns, self._columns):
            self._columns = columns.copy()
            get_device().write_array(self._table.columns, columns)
        self._table.n_rows = rows.stop - rows.start
        return self._table


def upload_rows(
    destination: np.ndarray, fill: Callable[[np.ndarray, slice], object], n_threads: int
) -> None:
    """Write `destination` by calling `fill(out, rows)` for ranges of its first axis."""
    device = get_device()
    chunk_rows = STAGING_BYTES // (destination.nbytes // len(destination))
    for start in range(0, len(destination), chunk_rows):
        with device.stage_upload(destination[start : start + chunk_rows]) as staged:

            def fill_part(rows: slice, start: int = start, staged: np.ndarray = staged) -> None:
                fill(staged[rows], slice(start + rows.start, start + rows.stop))

            map_row_chunks(fill_part, len(staged), n_threads)
