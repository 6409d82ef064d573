"""Shape queries and indexing that work on every form of an encoded matrix."""

from itertools import accumulate

import numpy as np
from scipy import sparse

from boostwood.data.types import Array, Encoded


def count_rows(encoded: Encoded) -> int:
    return len(encoded[0]) if isinstance(encoded, list) else int(encoded.shape[0])


def count_features(encoded: Encoded) -> int:
    return len(encoded) if isinstance(encoded, list) else int(encoded.shape[1])


def take_rows(encoded: Encoded, rows: Array | slice) -> Encoded:
    """Return the rows selected by indices, a boolean mask or a slice, in the same form."""
    if isinstance(encoded, list):
        return [column[rows] for column in encoded]
    return encoded[rows]


def convert_to_csr(encoded: Encoded) -> sparse.csr_array:
    return sparse.csr_array(np.column_stack(encoded) if isinstance(encoded, list) else encoded)


def has_fewer_nonzeros(encoded: Encoded, limit: float) -> bool:
    """Return whether fewer than `limit` cells are not 0. Counting stops at that limit."""
    if isinstance(encoded, np.ndarray):
        encoded = np.array_split(encoded, 64)
    parts = encoded if isinstance(encoded, list) else [encoded.data]
    return all(total < limit for total in accumulate(map(np.count_nonzero, parts)))


def get_column(encoded: Encoded, index: int) -> Array:
    """Return one column as a dense vector. Only a sparse column is copied."""
    if isinstance(encoded, list):
        return encoded[index]
    if isinstance(encoded, np.ndarray):
        return encoded[:, index]
    return np.ravel(encoded[:, [index]].toarray())


def get_dense_columns(encoded: Encoded, indices: list[int]) -> dict[int, Array]:
    """Return the columns at `indices` as dense vectors, by index."""
    if isinstance(encoded, list | np.ndarray):
        return {index: get_column(encoded, index) for index in indices}
    return dict(zip(indices, encoded[:, indices].toarray().T, strict=True))


def append_columns(encoded: Encoded, columns: list[Array]) -> Encoded:
    """Return `encoded` followed by `columns`. Dense columns are not copied."""
    if not columns:
        return encoded
    if isinstance(encoded, list | np.ndarray):
        return [*(encoded if isinstance(encoded, list) else encoded.T), *columns]
    return sparse.hstack([encoded, sparse.csr_array(np.column_stack(columns))], format="csr")
