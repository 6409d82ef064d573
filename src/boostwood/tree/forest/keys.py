"""The key matrix: an int32 key for each cell, so that a vector holds several features of a row.

With best splits, a key is MISSING_KEY plus the bin index. With random thresholds, it is the bin's
value as a float32 whose bits order like an integer, so that drawing a threshold needs no lookup.

Cache misses limit the speed at which sampled features are read. So with best splits, the matrix
stores only the low one or two bytes of their keys.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import convert_keys_to_floats, flip_negative_bits
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import gather_vector
from boostwood._jit.struct import Bytes, Floats, Int32s, Int64s, Struct
from boostwood._jit.vector import (
    Vector,
    minimum,
    reduce_max,
    reduce_sum,
    splat,
    store,
    where,
)
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.binning.threshold_selection import BIN_MIN
from boostwood.data.types import Array

LANES = 8
# Subtracting 1 wraps the missing key around to MAX_KEY, which sends missing values right.
MISSING_KEY, MAX_KEY = -(2**31), 2**31 - 1
MAX_ROW_MAJOR_RATIO = 10  # of all features to the sampled ones
_MAX_SCALED_VALUE = 1e30  # replaces infinity; the greatest finite value is scaled to 1
# A category's key is this plus its bin. As a float it is normal, and as an int16 it is not 0.
FIRST_CATEGORY_KEY = 0x40000100


class KeyMatrix(Struct):
    cells: Bytes
    row_stride: int  # in bytes
    feature_order: Int32s  # of the columns; categorical ones are last, and so fill fewer groups
    offsets: Int64s  # [feature]; of its first cell
    cell_mask: int  # of the stored bits of a key
    high_bits: Int32s  # [feature]; the others
    bin_keys: Int32s  # indexed like `BinnedMatrix.bounds`
    # By feature: a key's float is its value divided by the scale, minus the centre.
    scales: Floats
    centers: Floats


def build_key_matrix(bins: BinnedMatrix, random_thresholds: bool, max_features: int) -> KeyMatrix:
    """Return the keys of `bins`. They are column-major if a node reads few of a row's."""
    n_rows, n_features = bins.n_rows, len(bins.features)
    is_row_major = n_features <= MAX_ROW_MAJOR_RATIO * max_features
    itemsize = 2 if bins.features["wide"].any() else 1
    itemsize = 4 if random_thresholds or max_features >= n_features else itemsize
    cell_mask = -1 if itemsize == 4 else (1 << 8 * itemsize) - 1
    first_keys = np.where(bins.features["categorical"], FIRST_CATEGORY_KEY, MISSING_KEY)
    order = bins.features["categorical"].argsort(kind="stable")
    column_indices = order.argsort()
    matrix = KeyMatrix(
        cells=np.zeros(n_rows * n_features * itemsize + 4 * LANES, np.uint8),
        row_stride=itemsize * (n_features if is_row_major else 1),
        feature_order=order.astype(np.int32),
        offsets=column_indices * itemsize * (1 if is_row_major else n_rows),
        cell_mask=cell_mask,
        high_bits=(first_keys & ~cell_mask).astype(np.int32),
        bin_keys=np.zeros(bins.bounds.shape[1], np.int32),
        scales=np.ones(n_features),
        centers=np.zeros(n_features),
    )
    cells = matrix.cells[: -4 * LANES].view(f"i{itemsize}")
    columns = cells.reshape(n_features, n_rows, order="F" if is_row_major else "C")
    for j, feature in enumerate(bins.features):
        feature_bins = slice(feature["bin_offset"], feature["bin_offset"] + feature["n_bins"])
        keys = matrix.bin_keys[feature_bins]
        keys[:] = first_keys[j] + np.arange(len(keys))
        if random_thresholds and not feature["categorical"]:
            keys[1:] = _compute_value_keys(matrix, j, bins.bounds[BIN_MIN, feature_bins][1:])
        keys, column = keys.astype(cells.dtype), columns[column_indices[j]]
        if feature["sparse"]:
            entries, column[:] = slice(*bins.entry_start[j : j + 2]), keys[feature["zero_bin"]]
            column[bins.entry_row[entries]] = keys[bins.entry_bin[entries]]
        else:
            dtype, offset = np.uint16 if feature["wide"] else np.uint8, feature["data_offset"]
            column[:] = keys.take(np.frombuffer(bins.column_major, dtype, n_rows, offset))
    return matrix


def _compute_value_keys(matrix: KeyMatrix, feature_index: int, values: Array) -> Array:
    """Return strictly increasing keys for sorted `values`, and set their scale and centre."""
    finite = values[np.isfinite(values)]
    scale = np.abs(finite).max(initial=0) or 1.0
    center = finite[len(finite) // 2] / scale if len(finite) else 0.0  # float32 is precise near 0
    matrix.scales[feature_index], matrix.centers[feature_index] = scale, center
    centered = np.clip(values / scale, -_MAX_SCALED_VALUE, _MAX_SCALED_VALUE) - center
    bits, indices = centered.astype(np.float32).view(np.int32), np.arange(len(values))
    return np.asarray(np.maximum.accumulate(flip_negative_bits(bits) - indices) + indices)


@inline
def gather_keys(matrix: KeyMatrix, start: int, offsets: Array, high_bits: Vector) -> Vector:
    """Return the keys of the cells at `start` plus as many `offsets` as `high_bits` has lanes."""
    cells = gather_vector(matrix.cells, start, offsets, high_bits, 0, np.int32)
    return cells & matrix.cell_mask | high_bits


@inline
def convert_key_to_value(matrix: KeyMatrix, feature_index: int, key: int) -> float:
    """Invert `_compute_value_keys`, up to rounding."""
    centered = reduce_sum(convert_keys_to_floats(splat(np.int32(key), 1)))
    return (centered + matrix.centers[feature_index]) * matrix.scales[feature_index]


@inline
def find_right_lanes(keys: Vector, thresholds: Vector, missing_right: int) -> Vector:
    """Return the mask of the keys that a split sends right."""
    return keys - missing_right > thresholds - missing_right


@inline
def find_key_bins(matrix: KeyMatrix, keys: Vector, first: Vector, last: Vector) -> Vector:
    """Return each lane's last index in `bin_keys[first : last + 1]` that is at most its key."""
    indices, step = allocate_local(np.int32, LANES), 1
    while 2 * step <= reduce_max(last - first):
        step *= 2
    while step:
        middle = minimum(first + step, last)
        store(indices, 0, middle)
        is_above = gather_vector(matrix.bin_keys, 0, indices, LANES, 0, np.int32) > keys
        first, step = where(is_above, first, middle), step >> 1
    return first
