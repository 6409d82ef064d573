"""A node's weights and targets as int32, scaled anew in each node to fill the integers' range.

A regression target, or two classes, are one output: the weighted deviation from the node's mean.
With more classes in the node, each is an output, and a row's value is its weight.

A classifier's weights are usually counts, from a bootstrap or all 1. They need no scaling, and with
two classes in the node, a row's value is its weight if it is of the less frequent one.
"""

import math

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.shuffles import (
    compress_store,
    compute_prefix_sums,
    gather_vector,
    interleave_even_lanes,
    interleave_odd_lanes,
    join_vectors,
    pack_mask,
)
from boostwood._jit.vector import (
    Vector,
    convert,
    count_set_bits,
    iota,
    load,
    maximum,
    reduce_sum,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.tree.forest.keys import LANES
from boostwood.tree.forest.state import COUNT_BITS, MAX_COUNT, TARGET, WEIGHT, ForestGrower

MAX_SUM = 2.0**30  # leaves room for rounding each row's weight up to 1
TINY = 1e-290  # keeps the scales finite


@inline
def set_row_weights(grower: ForestGrower, weights: np.ndarray, max_weight: float) -> None:
    total, has_counts = 0.0, (0 < grower.n_classes <= MAX_COUNT >> 1) & (max_weight <= MAX_COUNT)
    for row in range(len(weights)):
        grower.row_values[row, WEIGHT], total = weights[row] / max_weight, total + weights[row]
    for row in range(len(weights) if has_counts else 0):
        count = np.int32(weights[row])
        grower.row_counts[row] = np.int32(grower.row_values[row, TARGET]) << COUNT_BITS | count
        has_counts &= count == weights[row]
    grower.has_counts = has_counts & (total <= MAX_SUM)


@inline
def quantize_node(grower: ForestGrower, rows: np.ndarray, n: int) -> bool:
    """Set the node's weights, values and outputs. Return False if its target is constant."""
    if not (_load_counts(grower, rows, n) if grower.has_counts else _scale_rows(grower, rows, n)):
        return False
    if grower.n_classes > 2 and grower.outputs[n - 1] - grower.outputs[0] > 1:
        _assign_class_outputs(grower, n)
    return True


@inline
def _load_counts(grower: ForestGrower, rows: np.ndarray, n: int) -> bool:
    row_counts = grower.row_counts
    if row_counts[rows[0]] >> COUNT_BITS == row_counts[rows[n - 1]] >> COUNT_BITS:
        return False
    frequent_class = row_counts[rows[n >> 1]] >> COUNT_BITS
    weight_sums = value_sums = splat(np.int32(0), LANES)
    for i in range(0, n, LANES):
        cells = gather_vector(row_counts, 0, slice_from(rows, i), LANES, 0, np.int32)
        weights = where(iota(np.int32, LANES) < n - i, cells & MAX_COUNT, 0)
        values = where(cells >> COUNT_BITS == frequent_class, 0, weights)
        store(grower.weights, i, weights)
        store(grower.values, i, values)
        store(grower.outputs, i, cells >> COUNT_BITS)
        weight_sums, value_sums = weight_sums + weights, value_sums + values
    _set_single_output(grower, reduce_sum(weight_sums), reduce_sum(value_sums))
    return True


@inline
def _set_single_output(grower: ForestGrower, weight_sum: int, value_sum: int) -> None:
    grower.weight_sum, grower.n_outputs, grower.means[0] = weight_sum, 1, value_sum / weight_sum


@inline
def _scale_rows(grower: ForestGrower, rows: np.ndarray, n: int) -> bool:
    pivot = grower.row_values[rows[0], TARGET]
    if grower.n_classes and grower.row_values[rows[n - 1], TARGET] == pivot:
        return False
    weights = sums = squares = splat(0.0, 4)
    n_equal = 0
    for i in range(0, n, 4):
        is_valid = iota(np.int64, 4) < n - i
        low, high = _load_two_rows(grower, rows, i), _load_two_rows(grower, rows, i + 1)
        weight = where(is_valid, interleave_even_lanes(low, high), 0.0)
        deviation = where(is_valid, interleave_odd_lanes(low, high) - pivot, 0.0)
        store(grower.float_weights, i, weight)
        store(grower.deviations, i, deviation)
        weights, sums = weights + weight, sums + weight * deviation
        squares += weight * deviation * deviation
        n_equal += count_set_bits(deviation == 0.0)
    if n_equal == (n + 3) & -4:
        return False
    inverse_weight = 1 / max(reduce_sum(weights), TINY)
    mean = reduce_sum(sums) * inverse_weight
    # The root mean square about the pivot bounds the mean absolute deviation from the mean.
    inverse_spread = 1 / math.sqrt(max(reduce_sum(squares) * inverse_weight, TINY))
    weight_sums = value_sums = splat(np.int32(0), 4)
    for i in range(0, n, 4):
        weight = load(grower.float_weights, i, 4) * (MAX_SUM * inverse_weight)
        units = where(iota(np.int32, 4) < n - i, maximum(convert(weight, np.int32), 1), 0)
        value = convert((load(grower.deviations, i, 4) - mean) * inverse_spread * weight, np.int32)
        store(grower.weights, i, units)
        store(grower.values, i, value)
        weight_sums, value_sums = weight_sums + units, value_sums + value
    for i in range(0, n if grower.n_classes > 2 else 0, 4):
        store(grower.outputs, i, convert(load(grower.deviations, i, 4), np.int32))
    _set_single_output(grower, reduce_sum(weight_sums), reduce_sum(value_sums))
    return True


@inline
def _load_two_rows(grower: ForestGrower, rows: np.ndarray, start: int) -> Vector:
    values = grower.row_values
    return join_vectors(load(values, 2 * rows[start], 2), load(values, 2 * rows[start + 2], 2))


@inline
def _assign_class_outputs(grower: ForestGrower, n: int) -> None:
    """Give each class an output, if the node has more than two. `outputs` has sorted classes."""
    outputs, last_output = grower.outputs, 0
    earlier_ends = earlier_weights = splat(np.int32(0), LANES)
    for i in range(0, n, LANES):
        is_end = load(outputs, i + 1, LANES) > load(outputs, i, LANES)
        is_end &= iota(np.int32, LANES) < n - 1 - i
        ends, earlier_ends = compute_prefix_sums(convert(is_end, np.int32), earlier_ends, 1)
        sums, earlier_weights = compute_prefix_sums(
            load(grower.weights, i, LANES), earlier_weights, 1
        )
        store(outputs, i, ends - convert(is_end, np.int32))
        last_output = compress_store(grower.output_sums, last_output, sums, pack_mask(is_end))
    if last_output < 2:
        return
    grower.n_outputs, grower.output_sums[last_output] = last_output + 1, grower.weight_sum
    cumulative, factor = 0, 1 / grower.weight_sum
    for k in range(last_output + 1):
        grower.means[k] = (grower.output_sums[k] - cumulative) * factor
        cumulative = grower.output_sums[k]
    for i in range(0, n, LANES):
        store(grower.values, i, load(grower.weights, i, LANES))
