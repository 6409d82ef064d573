"""Splits of one categorical feature: a prefix of the node's categories, ordered by their means.

The order and the penalty are those of `tree/cpu/split.py` and `tree/cpu/categorical_penalty.py`.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import convert_floats_to_keys
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import compress_store, pack_mask
from boostwood._jit.vector import (
    convert,
    count_set_bits,
    iota,
    load,
    reduce_sum,
    slice_from,
    splat,
    store,
)
from boostwood.tree.forest.gain import compute_gain, compute_square
from boostwood.tree.forest.keys import LANES, MAX_KEY
from boostwood.tree.forest.state import CATEGORY_MASK, CATEGORY_STRIDE, ForestGrower

COUNTS, WEIGHTS, FIRST_OUTPUT = range(3)  # the rows of `category_sums`


@helper
def sort_categories(
    grower: ForestGrower, n: int, lane: int, key_range: tuple[int, int], order: np.ndarray
) -> int:
    """Sum the rows by the category in `lane`. Write the categories to `order`, and count them."""
    keys, sums = slice_from(grower.keys, lane), grower.category_sums
    weights, output_mask = sums[WEIGHTS], -np.int64(grower.n_outputs > 1)
    for i in range(n):
        category = keys[i * LANES] & CATEGORY_MASK
        weights[category] += grower.weights[i]
        sums[FIRST_OUTPUT + (grower.outputs[i] & output_mask), category] += grower.values[i]
    for i in range(n if grower.params.min_samples_leaf > 1 else 0):
        sums[COUNTS, keys[i * LANES] & CATEGORY_MASK] += 1
    first, last = key_range[0] & CATEGORY_MASK, key_range[1] & CATEGORY_MASK
    output = _find_varying_output(grower, first, last) if output_mask else 0
    sort_keys, n_categories = allocate_local(np.int32, CATEGORY_STRIDE), 0
    for start in range(first, last + 1, LANES):
        weight, total = load(weights, start, LANES), load(sums[FIRST_OUTPUT + output], start, LANES)
        means = convert_floats_to_keys(convert(total, np.float32) / convert(weight, np.float32))
        means = means & ~CATEGORY_MASK | iota(np.int32, LANES) + start  # the category breaks ties
        n_categories = compress_store(sort_keys, n_categories, means, pack_mask(weight > 0))
    store(sort_keys, n_categories, splat(np.int32(MAX_KEY), LANES))
    for j in range(n_categories):
        rank = 0
        for other in range(0, n_categories, LANES):
            rank += count_set_bits(load(sort_keys, other, LANES) < sort_keys[j])
        order[rank] = sort_keys[j] & CATEGORY_MASK
    return n_categories


@inline
def _find_varying_output(grower: ForestGrower, first: int, last: int) -> int:
    """Return the output whose means differ most between the categories `first` to `last`."""
    sums, best_output, max_variance = grower.category_sums, 0, np.float32(-1)
    for k in range(grower.n_outputs):
        variances = splat(np.float32(0), LANES)
        for start in range(first, last + 1, LANES):
            weights = load(sums[WEIGHTS], start, LANES)
            squares = compute_square(
                load(sums[FIRST_OUTPUT + k], start, LANES), weights, grower.means[k]
            )
            variances += squares / (convert(weights, np.float32) + 1e-10)
        variance = reduce_sum(variances)
        best_output += (k - best_output) * (variance > max_variance)
        max_variance = max(variance, max_variance)
    return best_output


@helper
def find_best_prefix(
    grower: ForestGrower, n: int, order: np.ndarray, n_categories: int, bits: int
) -> tuple[float, int]:
    """Return the gain and the last left rank, which is drawn from `bits` with random thresholds.

    Clears the sums of `sort_categories`.
    """
    sums, left_sums, params = grower.category_sums, grower.prefix_sums, grower.params
    random_rank = (bits >> 31) * (n_categories - 1) >> 32
    best_gain, best_rank, count, weight, first_sum = np.float32(-np.inf), 0, 0, 0, 0
    for k in range(1, grower.n_outputs):
        left_sums[k] = 0
    for rank in range(n_categories):
        column = slice_from(sums, order[rank])
        count += _pop_sum(column, COUNTS)
        weight += _pop_sum(column, WEIGHTS)
        first_sum += _pop_sum(column, FIRST_OUTPUT)
        weights = splat(np.int32(weight), 1)
        squares = compute_square(splat(np.int32(first_sum), 1), weights, grower.means[0])
        for k in range(1, grower.n_outputs):
            left_sums[k] += _pop_sum(column, FIRST_OUTPUT + k)
            squares += compute_square(splat(left_sums[k], 1), weights, grower.means[k])
        gain = reduce_sum(compute_gain(squares, weights, grower.weight_sum))
        is_allowed = (params.min_samples_leaf == 1) | (
            min(count, n - count) >= params.min_samples_leaf
        )
        is_allowed &= (params.random_thresholds == 0) | (rank == random_rank)
        is_better = is_allowed & (gain > best_gain)
        best_gain, best_rank = gain if is_better else best_gain, max(best_rank, rank * is_better)
    return float(best_gain), best_rank


@inline
def _pop_sum(column: np.ndarray, row: int) -> int:
    value, column[row * CATEGORY_STRIDE] = column[row * CATEGORY_STRIDE], 0
    return value


@helper
def compute_random_gain(grower: ForestGrower, n: int) -> float:
    """Return the expected gain of a random split, in the output by which categories are sorted."""
    total = greatest = all_squares = 0.0
    center = grower.means[0] * (grower.n_outputs == 1)
    for i in range(n):
        all_squares += np.float64(grower.values[i] - center * grower.weights[i]) ** 2
    if grower.n_outputs == 1:
        return all_squares / np.float64(grower.weight_sum) ** 2
    i = 0
    for k in range(grower.n_outputs):
        squares, mean = 0.0, grower.means[k]
        while i < n and grower.outputs[i] == k:
            squares, i = squares + np.float64(grower.values[i]) ** 2, i + 1
        squares = squares * (1 - mean) ** 2 + (all_squares - squares) * mean**2
        total, greatest = total + squares, max(greatest, squares)
    return min(total, 2 * greatest) / np.float64(grower.weight_sum) ** 2
