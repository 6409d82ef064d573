"""The gain of one split in each lane: the formula of `tree/cpu/gain.py`, in float32."""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.vector import Vector, convert, load, minimum, splat, store, where
from boostwood.tree.forest.keys import LANES, find_right_lanes
from boostwood.tree.forest.state import ForestGrower


@inline
def compute_square(sums: Vector, weights: Vector, mean: float) -> Vector:
    """Return the squared excess of one output's sums on one side over the node's mean."""
    excess = convert(sums, np.float32) - convert(weights, np.float32) * mean
    return excess * excess


@inline
def compute_gain(squares: Vector, weights: Vector, weight_sum: int) -> Vector:
    """Return the gain divided by `weight_sum`, or -inf where a side is empty."""
    product = convert(weights, np.float32) * convert(weight_sum - weights, np.float32)
    return where(product > 0.0, squares / product, -np.inf)


@inline
def exclude_small_leaves(gain: Vector, counts: Vector, n: int, min_rows: int) -> Vector:
    return where(minimum(counts, n - counts) >= min_rows, gain, -np.inf)


@helper
def evaluate_thresholds(
    grower: ForestGrower, n: int, thresholds: Vector, missing_right: int
) -> Vector:
    """Return the gain of one threshold for each feature of the group, in one pass over the rows."""
    weights = sums = counts = splat(np.int32(0), LANES)
    if grower.n_outputs == 1:
        for i in range(n):
            is_right = find_right_lanes(
                load(grower.keys, i * LANES, LANES), thresholds, missing_right
            )
            weights += where(is_right, grower.weights[i], np.int32(0))
            sums += where(is_right, grower.values[i], np.int32(0))
        squares = compute_square(sums, weights, grower.means[0])
    else:
        for i in range(n):  # the last store for a class is the sum over all classes up to it
            is_right = find_right_lanes(
                load(grower.keys, i * LANES, LANES), thresholds, missing_right
            )
            weights += where(is_right, grower.weights[i], np.int32(0))
            store(grower.side_sums, grower.outputs[i] * LANES, weights)
        squares = splat(np.float32(0), LANES)
        for k in range(grower.n_outputs):
            cumulative = load(grower.side_sums, k * LANES, LANES)
            squares += compute_square(cumulative - sums, weights, grower.means[k])
            sums = cumulative
    gain = compute_gain(squares, weights, grower.weight_sum)
    if grower.params.min_samples_leaf == 1:
        return gain
    for i in range(n):
        is_right = find_right_lanes(load(grower.keys, i * LANES, LANES), thresholds, missing_right)
        counts += convert(is_right, np.int32)
    return exclude_small_leaves(gain, counts, n, grower.params.min_samples_leaf)
