"""The gain of every threshold of a feature, eight thresholds at a time.

A split into hessian sums L and R gains (G - m L)² (L + R) / (L R), minus a constant for L2
regularization, where G is the left gradient sum and m the node's mean. This centered form keeps its
precision when the mean is far greater than the variance. L1 regularization has no such form.
Ties go to the lowest threshold.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import log
from boostwood._jit.vector import (
    AVX512,
    Vector,
    convert,
    count_set_bits,
    iota,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    where,
)
from boostwood.tree.cpu.screening import screen_thresholds
from boostwood.tree.cpu.state import NONE, Grower, PrefixSums
from boostwood.tree.params import POISSON, SQUARED_ERROR

TOLERANCE = 1e-12  # exceeds any rounding error in the bound that skips thresholds
MIN_SCREENED_BINS = 24

Child = tuple[Vector, Vector]  # the hessian sum and the unconstrained value


@inline
def _load_left_sums(
    sums: PrefixSums, lane: int, bin: int, missing_right: int, lanes: Vector
) -> Vector:
    prefix_sums, offset, size = sums
    return (
        load(prefix_sums, offset + lane * size + bin, lanes)
        - prefix_sums[offset + lane * size] * missing_right
    )


@inline
def _constrain_gain(
    gain: Vector, node: np.record, value: float, direction: int, left: Child, right: Child
) -> Vector:
    """Return the gain after clipping the values to the node's bounds, or -inf if not monotonic."""
    left_value, right_value = left[1], right[1]
    clipped_left = minimum(maximum(left_value, node.lower), node.upper)
    clipped_right = minimum(maximum(right_value, node.lower), node.upper)
    left_error, right_error = left_value - clipped_left, right_value - clipped_right
    error = value - min(max(value, node.lower), node.upper)
    gain -= left[0] * left_error * left_error + right[0] * right_error * right_error
    allowed = (clipped_right - clipped_left) * direction >= 0.0
    return where(allowed, gain + node.weight * error * error, -np.inf)


@inline
def apply_soft_threshold(gradient_sums: Vector, l1: float) -> Vector:
    """Move each sum towards 0 by at most `l1`, as the L1 penalty on a leaf value requires."""
    return gradient_sums - minimum(maximum(gradient_sums, -l1), l1)


@inline
def _compute_information(partial_sum: Vector, expected: Vector) -> Vector:
    return where(partial_sum > 0.0, partial_sum * log(partial_sum / expected), 0.0)


@helper
def _compute_entropy_gain(
    grower: Grower,
    node: int,
    sums: PrefixSums,
    bin: int,
    missing_right: int,
    left: Vector,
    right: Vector,
) -> Vector:
    gain, current_node, (prefix_sums, offset, size) = splat(0.0, left), grower.nodes[node], sums
    for k in range(current_node.n_outputs):
        lane = grower.gradients.hessian_lane + 1 + k
        value = grower.values[current_node.value_row, k]
        partial_sum = _load_left_sums(sums, lane, bin, missing_right, left)
        remainder = prefix_sums[offset + (lane + 1) * size - 1] - partial_sum
        left_sum, right_sum = convert(partial_sum, np.float64), convert(remainder, np.float64)
        gain += _compute_information(left_sum, value * left) + _compute_information(
            right_sum, value * right
        )
        if grower.params.criterion == POISSON:
            gain = where(minimum(left_sum, right_sum) > 0.0, gain, -np.inf)
    return maximum(gain, where(gain > -np.inf, 0.0, gain))  # rounding must not make it negative


@inline
def _has_centered_gain(grower: Grower) -> bool:
    params = grower.params
    is_unconstrained = len(params.monotonic) == 0 and params.l1_regularization == 0
    return params.criterion == SQUARED_ERROR and is_unconstrained


@inline
def _scan_thresholds(
    grower: Grower,
    node: int,
    sums: PrefixSums,
    missing_right: int,
    min_rows: tuple[int, int],
    direction: int,
    min_gain: float,
    lanes: Vector,
    is_simple: int,
) -> tuple[int, float]:
    """Implement `find_best_threshold`. The constant `is_simple` compiles the options away."""
    gradients = grower.gradients
    params = grower.params
    current_node = grower.nodes[node]
    l2 = grower.l2
    hessian_lane, n_outputs = (
        (0, 1) if is_simple else (gradients.hessian_lane, current_node.n_outputs)
    )
    shift = gradients.hessian_shift
    mask = gradients.count_mask
    min_weight = grower.min_child_weight + l2
    weight, max_left = grower.sums[node, hessian_lane] >> shift, current_node.count - min_rows[1]
    values, denominator, penalty = (
        grower.values[current_node.value_row],
        current_node.weight + l2,
        0.0,
    )
    shrink = current_node.weight / denominator
    for k in range(n_outputs if is_simple or l2 else 0):
        penalty += values[k] * values[k] * l2 * shrink
    bound = (min_gain + penalty - TOLERANCE * (abs(min_gain) + penalty)) / denominator
    best, thresholds, has_candidate = splat(-np.inf, lanes), splat(0, lanes), False
    next_bin, stop, is_cpu = grower.first_bin, sums[2], count_set_bits(splat(True, lanes)) > 1
    if not AVX512 and is_cpu and is_simple and stop >= MIN_SCREENED_BINS:
        mean = values[0] * shrink
        next_bin, stop = screen_thresholds(grower, node, sums, missing_right, mean, bound)
    while next_bin < stop:
        bin, next_bin = next_bin, next_bin + grower.bin_step
        rows = _load_left_sums(sums, 0, bin, missing_right, lanes) & mask
        units = _load_left_sums(sums, hessian_lane, bin, missing_right, lanes) >> shift
        left, right = convert(units, np.float64) + l2, convert(weight - units, np.float64) + l2
        left_sum = excess = squares = splat(0.0, lanes)
        for k in range(n_outputs):
            left_sum = convert(
                _load_left_sums(sums, hessian_lane + 1 + k, bin, missing_right, lanes), np.float64
            )
            excess = left_sum - values[k] * shrink * left
            squares = squares + excess * excess if k else excess * excess
        is_valid = (rows >= min_rows[0]) & (rows <= max_left)
        # This bound rejects most thresholds without a division.
        if is_simple or _has_centered_gain(grower):
            is_valid &= squares >= bound * (left * right)
        if count_set_bits(is_valid) == 0:
            continue
        gain, has_candidate = squares * denominator / (left * right) - penalty, True
        if not is_simple and params.criterion != SQUARED_ERROR:
            gain = _compute_entropy_gain(grower, node, sums, bin, missing_right, left, right)
        if not is_simple and (params.l1_regularization or len(params.monotonic)):
            mean = values[0] * shrink
            left_value, right_value = mean + excess / left, mean - excess / right
            if params.l1_regularization:
                right_sum = np.float64(grower.sums[node, hessian_lane + 1]) - left_sum
                left_value = apply_soft_threshold(left_sum, grower.l1) / left
                right_value = apply_soft_threshold(right_sum, grower.l1) / right
                gain = left * left_value * left_value + right * right_value * right_value
                gain -= current_node.weight * values[0] * values[0]
            if len(params.monotonic):
                sides = (left, left_value), (right, right_value)
                gain = _constrain_gain(gain, current_node, values[0], direction, sides[0], sides[1])
        is_better = is_valid & (minimum(left, right) >= min_weight) & (gain > best)
        best, thresholds = (
            where(is_better, gain, best),
            where(is_better, iota(np.int64, lanes) + bin, thresholds),
        )
    if has_candidate:
        best_gain = reduce_max(best)
        if best_gain >= min_gain and best_gain > grower.min_split_gain:
            return reduce_min(where(best == best_gain, thresholds, sums[2])), best_gain
    return NONE, 0.0


@helper
def find_best_threshold(
    grower: Grower,
    node: int,
    sums: PrefixSums,
    missing_right: int,
    min_rows: tuple[int, int],
    direction: int,
    min_gain: float,
    lanes: Vector,
) -> tuple[int, float]:
    """Return the best threshold's last left bin and its gain, or NONE if that is below `min_gain`.

    With `missing_right`, bin 0 goes right. `min_rows` has the minimum for each side. The type of
    `lanes` sets how many thresholds are evaluated at once: 8 on the CPU, 1 on the GPU.
    """
    if grower.gradients.n_lanes == 2 and _has_centered_gain(grower):
        return _scan_thresholds(grower, node, sums, missing_right, min_rows, 0, min_gain, lanes, 1)
    return _scan_thresholds(
        grower, node, sums, missing_right, min_rows, direction, min_gain, lanes, 0
    )
