"""A zero-copy view by which kernels read an encoded matrix of any precision and memory layout."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.native import read_address
from boostwood._jit.struct import UNSET, Int32s, Int64s, Int64s2D, Struct
from boostwood.data.types import Array, Encoded

ADDRESS, STRIDE, IS_FLOAT32 = range(3)


class MatrixView(Struct):
    n_rows: int
    columns: Int64s2D  # (n_columns, 3): ADDRESS, STRIDE in bytes, IS_FLOAT32
    is_row_major: bool = False  # whether the columns have one dtype and are adjacent in each row
    is_sparse: bool = False  # if true, `columns` has one row, which describes the CSR values
    row_start: Int64s = UNSET  # CSR `indptr`
    entry_column: Int32s = UNSET  # CSR `indices`


def create_matrix_view(encoded: Encoded) -> MatrixView:
    """Return a view of `encoded`, which the view keeps alive."""
    if isinstance(encoded, np.ndarray):
        columns = np.empty((encoded.shape[1], 3), np.int64)
        columns[:] = _describe_layout(encoded)
        columns[:, ADDRESS] += np.arange(len(columns)) * encoded.strides[1]
        is_row_major = encoded.strides[1] == encoded.itemsize
        view = MatrixView(n_rows=len(encoded), columns=columns, is_row_major=is_row_major)
    elif isinstance(encoded, list):
        columns = np.array([*map(_describe_layout, encoded)], np.int64)
        view = MatrixView(n_rows=len(encoded[0]), columns=columns)
    else:
        view = MatrixView(
            n_rows=encoded.shape[0],
            columns=np.array([_describe_layout(encoded.data)], np.int64),
            is_sparse=True,
            row_start=np.ascontiguousarray(encoded.indptr, np.int64),
            entry_column=np.ascontiguousarray(encoded.indices, np.int32),
        )
    view.keep_alive(encoded)
    return view


def _describe_layout(values: Array) -> tuple[int, int, int]:
    return values.ctypes.data, values.strides[0], values.itemsize == 4


@inline
def read_float(address: int, is_float32: int) -> float:
    """Return the float32 or float64 at `address` as a float64."""
    return (
        np.float64(read_address(address, np.float32))
        if is_float32
        else read_address(address, np.float64)
    )


@inline
def read_dense_value(view: MatrixView, row: int, column: int) -> float:
    """Return one value of a dense view, or the stored value `row` of a sparse one (column 0)."""
    columns = view.columns
    address = columns[column, ADDRESS] + row * columns[column, STRIDE]
    return read_float(address, columns[column, IS_FLOAT32])


@inline
def find_lower_bound(sorted_values: Array, start: int, stop: int, value: float) -> int:
    """Return the first index in `[start, stop)` whose element is at least `value`, or `stop`."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half * (sorted_values[start + half - 1] < value)  # branchless
        length -= half
    return start + (length == 1 and sorted_values[start] < value)
