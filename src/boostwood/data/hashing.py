"""Row hashes of an encoded matrix, equal for its dense and sparse forms."""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import get_bits, mix_seed
from boostwood.data.matrix_view import MatrixView, create_matrix_view, read_dense_value
from boostwood.data.types import Array, Encoded
from boostwood.parallel.mapping import map_row_ranges


def hash_rows(encoded: Encoded, n_jobs: int | None = 1) -> Array:
    """Return an int64 hash of each row."""
    view = create_matrix_view(encoded)
    hashes, n_rows, n_columns = np.zeros(view.n_rows, np.int64), view.n_rows, len(view.columns)
    map_row_ranges(lambda r: _fill_hashes(view, r.start, r.stop, hashes), n_rows, n_columns, n_jobs)
    return hashes


@inline
def _hash_cell(column: int, x: float) -> int:
    """Return 0 for a zero, so that the omitted cells of a sparse row do not affect its hash."""
    bits = get_bits(x) if x == x else -1
    return mix_seed(bits, column) if x != 0 else 0


@inline
def hash_dense_row(view: MatrixView, row: int) -> int:
    row_hash = 0
    for column in range(len(view.columns)):
        row_hash ^= _hash_cell(column, read_dense_value(view, row, column))
    return row_hash


@kernel
def _fill_hashes(view: MatrixView, start: int, stop: int, hashes: Array) -> None:
    for row in range(start, stop):
        if view.is_sparse:
            for i in range(view.row_start[row], view.row_start[row + 1]):
                hashes[row] ^= _hash_cell(view.entry_column[i], read_dense_value(view, i, 0))
        else:
            hashes[row] = hash_dense_row(view, row)
