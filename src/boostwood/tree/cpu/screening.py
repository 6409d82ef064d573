"""A float32 test that rules out most thresholds before their gains are computed in float64.

Without AVX-512, converting 64-bit sums to floats is most of the cost of a gain. This test reads 31
bits of each sum, and allows for every rounding error, so it never changes the chosen split.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import get_bits, get_float
from boostwood._jit.vector import Vector, convert, count_set_bits, iota, load, reinterpret, where
from boostwood.tree.cpu.state import Grower, PrefixSums

RELATIVE_ERROR = 2.0**-20  # exceeds that of the float32 operations on one term
MAX_L2 = 2.0**40  # in screening units; the product of greater hessian sums could overflow


@inline
def _bound_bit_length(value: int) -> int:
    """Return the bit length of a positive `value`, or 1 more."""
    return (get_bits(np.float64(value)) >> 52) - 1022


@inline
def _load_leading_bits(prefix_sums: np.ndarray, index: int, shift: int) -> Vector:
    """Return eight sums shifted right by `shift`, at most 32, in the order 0, 4, 1, 5, ..."""
    low = reinterpret(reinterpret(load(prefix_sums, index, 4), np.uint64) >> shift, np.int32)
    high = reinterpret(load(prefix_sums, index + 4, 4) << (32 - shift), np.int32)
    return convert(where(iota(np.int32, 8) & 1 == 0, low, high), np.float32)


@inline
def screen_thresholds(
    grower: Grower, node: int, sums: PrefixSums, missing_right: int, mean: float, bound: float
) -> tuple[int, int]:
    """Return a range of bins, in multiples of 8, outside which (G - mean L)² < bound L R.

    G is the left gradient sum, and L and R are the hessian sums plus `grower.l2`. The gradients
    must be packed.
    """
    (prefix_sums, offset, size), gradients = sums, grower.gradients
    hessian_shift = min(max(_bound_bit_length(grower.sums[node, 0]) - 31, 0), 32)
    gradient_shift = max(_bound_bit_length(grower.nodes[node].count) + 31 - gradients.count_bits, 0)
    hessian_unit = get_float((1023 + gradients.hessian_shift - hessian_shift) << 52)
    inverse_ratio = get_float(
        (1023 + hessian_shift - gradients.hessian_shift - gradient_shift) << 52
    )
    l2, total = grower.l2 * hessian_unit, grower.sums[node, 0] >> hessian_shift
    if not (bound > 0.0 and l2 < MAX_L2):
        return 0, size
    missing_hessian = (prefix_sums[offset] >> hessian_shift) * missing_right
    missing_gradient = (prefix_sums[offset + size] >> gradient_shift) * missing_right
    # The row count in the low bits of a sum adds less than one hessian unit.
    hessian_error = 3.0 + hessian_unit + RELATIVE_ERROR * (total + l2)
    slope = mean * inverse_ratio
    intercept = missing_gradient + slope * (l2 - missing_hessian)
    error = 3.0 + 2.0 * abs(slope) * hessian_error + RELATIVE_ERROR * abs(missing_gradient)
    min_left, min_right = l2 - missing_hessian, l2 + missing_hessian + total
    limit = bound * inverse_ratio * inverse_ratio * (1.0 - 16 * RELATIVE_ERROR)
    first, stop = size + 0, 0
    for bin in range(0, size, 8):
        hessians = _load_leading_bits(prefix_sums, offset + bin, hessian_shift)
        excess = _load_leading_bits(prefix_sums, offset + size + bin, gradient_shift) - intercept
        excess = reinterpret(
            reinterpret(excess - slope * hessians, np.int32) & 0x7FFFFFFF, np.float32
        )
        product = (hessians + (min_left - hessian_error)) * ((min_right - hessian_error) - hessians)
        if count_set_bits((excess + error) * (excess + error) >= limit * product):
            first, stop = min(first, bin), bin + 8
    return first, stop
