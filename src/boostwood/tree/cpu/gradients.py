"""Gradients and hessians as fixed-point integers, so that their sums are exact in any order.

A row has a count of 1, a hessian and a negative gradient for each output. For a decision tree these
are the row's weight and weighted targets. They occupy 64-bit words, the lanes, in one of 3 layouts:

    packed    [hessian and count, gradient]     one output: one 128-bit addition for each row
    unpacked  [count, hessian, gradients...]    several outputs, or too many rows to pack
    one-hot   [count, weight]                   the weight is also added to its class's lane
"""

import math

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import get_float
from boostwood._jit.native import clear_range
from boostwood._jit.shuffles import compress_store, pack_mask, store_pairs
from boostwood._jit.struct import (
    UNSET,
    Int32s,
    Int32s2D,
    Int64s,
    Int64s2D,
    Struct,
    allocate_aligned,
)
from boostwood._jit.vector import (
    WORD_LANES,
    Vector,
    convert,
    iota,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    reinterpret,
    splat,
    store,
    where,
)

BLOCK = 256  # rows that `quantize_gradients` takes at a time
IN_BAG, OUT_OF_BAG = 0, 1  # out-of-bag rows are partitioned, but not added to histograms
MIN_HESSIAN_BITS = 12  # for the least row weight; with fewer, hessian and count are not packed
ABS_MASK = 0x7FFFFFFFFFFFFFFF
DIVERGED = "Training diverged: a gradient or weight is no longer finite."


class QuantizedGradients(Struct):
    values: Int64s2D
    n_lanes: int  # of a sum
    n_outputs: int
    hessian_lane: int  # the gradient lanes follow it
    hessian_shift: int
    count_mask: int
    count_bits: int
    one_hot: bool
    labels: Int32s = UNSET  # required if one-hot; a node with one label is not split
    gradient_scale: float = 1.0
    hessian_scale: float = 1.0


class Shard(Struct):
    """The range of rows that one thread quantizes and partitions."""

    start: int
    stop: int
    rows: Int32s2D  # row indices by [IN_BAG or OUT_OF_BAG], grouped by node
    scratch_rows: Int32s
    ranges: Int32s2D  # by node: the start and stop of its in-bag, then its out-of-bag rows
    totals: Int64s
    max_bits: Int64s  # `get_abs_bits` of the greatest gradient and hessian


def create_quantized_gradients(
    n_rows: int,
    n_outputs: int = 1,
    weight_range: float = 1.0,
    one_hot: bool = False,
    n_local_rows: int | None = None,
) -> QuantizedGradients:
    """Allocate the gradients of `n_local_rows` of the `n_rows` rows, by default of all.

    `weight_range` is the ratio of the greatest row weight to the least positive one.
    """
    count_bits = n_rows.bit_length()
    hessian_bits = 63 - 2 * count_bits - math.log2(weight_range)
    is_packed = n_outputs == 1 and not one_hot and hessian_bits >= MIN_HESSIAN_BITS
    n_lanes = 2 if is_packed else (n_outputs + 5) // 4 * 4
    return QuantizedGradients(
        values=allocate_aligned(
            ((n_rows if n_local_rows is None else n_local_rows) + 8, 2 if one_hot else n_lanes)
        ),
        n_lanes=n_lanes,
        n_outputs=n_outputs,
        hessian_lane=0 if is_packed else 1,
        hessian_shift=count_bits if is_packed else 0,
        count_mask=(1 << count_bits) - 1,
        count_bits=count_bits,
        one_hot=one_hot,
    )


def create_shard(start: int, stop: int, n_nodes: int, n_lanes: int) -> Shard:
    capacity = stop - start + 80  # vectors and prefetches read past the last row
    return Shard(
        start=start,
        stop=stop,
        rows=np.zeros((2, capacity), np.int32),
        scratch_rows=np.empty(capacity, np.int32),
        ranges=np.zeros((n_nodes, 4), np.int32),
        totals=np.zeros(n_lanes + 16, np.int64),
        max_bits=np.zeros(16, np.int64),
    )


@helper
def reset_shard(shard: Shard) -> None:
    """Remove the rows of the previous tree."""
    clear_range(shard.ranges, 0, 4)
    clear_range(shard.totals, 0, len(shard.totals))
    clear_range(shard.max_bits, 0, 2)


@inline
def get_abs_bits(x: Vector) -> Vector:
    """Return the bits of `abs(x)`, which order as the floats do, with NaN last."""
    return reinterpret(x, np.int64) & ABS_MASK


@inline
def is_finite_bits(abs_bits: int) -> bool:
    return abs_bits >> 52 != 0x7FF


@inline
def quantize_hessians(hessians: Vector, scale: float) -> Vector:
    """Return at least 1, so that no in-bag row is lost to rounding."""
    return maximum(convert(hessians * scale, np.int64), 1)


@helper
def quantize_gradients(
    gradients: QuantizedGradients,
    shard: Shard,
    start: int,
    n_rows: int,
    negative_gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Add the next `n_rows` rows, at most BLOCK, to `shard`. A negative hessian means out of bag.

    `negative_gradients` has BLOCK elements for each output, and `hessians` BLOCK in all.
    """
    previous_count = shard.totals[0]
    if gradients.hessian_lane:
        _quantize_unpacked(gradients, shard, start, n_rows, negative_gradients, hessians)
    else:
        _quantize_packed(gradients, shard, start, n_rows, negative_gradients, hessians)
    n_in_bag, n_out_of_bag = shard.ranges[0, 1], shard.ranges[0, 3]
    if (shard.totals[0] - previous_count) & gradients.count_mask == n_rows:  # all are in bag
        for i in range(0, n_rows, 8):
            store(shard.rows[IN_BAG], n_in_bag + i, iota(np.int32, 8) + (start + i))
        shard.ranges[0, 1] += n_rows
        return
    for i in range(0, n_rows, 8):
        is_valid, row_indices = (1 << min(n_rows - i, 8)) - 1, iota(np.int32, 8) + (start + i)
        out_of_bag = is_valid & pack_mask(load(hessians, i, 8) < 0.0)
        n_in_bag = compress_store(shard.rows[IN_BAG], n_in_bag, row_indices, is_valid ^ out_of_bag)
        n_out_of_bag = compress_store(shard.rows[OUT_OF_BAG], n_out_of_bag, row_indices, out_of_bag)
    shard.ranges[0, 1], shard.ranges[0, 3] = n_in_bag, n_out_of_bag


@inline
def _quantize_packed(
    gradients: QuantizedGradients,
    shard: Shard,
    start: int,
    n_rows: int,
    negative_gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    gradient_scale, hessian_scale = gradients.gradient_scale, gradients.hessian_scale
    shift = gradients.hessian_shift
    for i in range(n_rows, (n_rows + 7) & -8):
        hessians[i] = -1.0
    max_gradient = max_hessian = gradient_sum = first_lane_sum = splat(0, WORD_LANES)
    for i in range(0, n_rows, WORD_LANES):
        hessian = load(hessians, i, WORD_LANES)
        gradient = where(hessian < 0.0, 0.0, load(negative_gradients, i, WORD_LANES))
        max_hessian = maximum(max_hessian, where(hessian < 0.0, 0, get_abs_bits(hessian)))
        max_gradient = maximum(max_gradient, get_abs_bits(gradient))
        units = quantize_hessians(hessian, hessian_scale)
        first_lane = where(hessian < 0.0, 0, (units << shift) + 1)
        quantized = convert(gradient * gradient_scale, np.int64)
        store_pairs(gradients.values, 2 * (start + i), first_lane, quantized)
        first_lane_sum += first_lane
        gradient_sum += quantized
    shard.totals[0] += reduce_sum(first_lane_sum)
    shard.totals[1] += reduce_sum(gradient_sum)
    shard.max_bits[0] = max(shard.max_bits[0], reduce_max(max_gradient))
    shard.max_bits[1] = max(shard.max_bits[1], reduce_max(max_hessian))


@inline
def _quantize_unpacked(
    gradients: QuantizedGradients,
    shard: Shard,
    start: int,
    n_rows: int,
    negative_gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    values, totals, scale = gradients.values, shard.totals, gradients.gradient_scale
    max_gradient = max_hessian = splat(0, 1)
    for i in range(n_rows):
        if hessians[i] < 0.0:
            continue
        row, hessian = start + i, load(hessians, i, 1)
        units = reduce_sum(quantize_hessians(hessian, gradients.hessian_scale))
        max_hessian = maximum(max_hessian, get_abs_bits(hessian))
        values[row, 0], values[row, 1] = 1, units
        totals[0] += 1
        totals[1] += units
        if gradients.one_hot:
            totals[2 + gradients.labels[row]] += units
            continue
        for k in range(gradients.n_outputs):
            gradient = load(negative_gradients, k * BLOCK + i, 1)
            max_gradient = maximum(max_gradient, get_abs_bits(gradient))
            values[row, 2 + k] = quantized = reduce_sum(convert(gradient * scale, np.int64))
            totals[2 + k] += quantized
    shard.max_bits[0] = max(shard.max_bits[0], reduce_max(max_gradient))
    shard.max_bits[1] = max(shard.max_bits[1], reduce_max(max_hessian))


@inline
def compute_scale(abs_bits: int, n_bits: int) -> float:
    """Return the greatest power of two that keeps the number with `abs_bits` below 2**n_bits."""
    exponent = min(max(n_bits - ((abs_bits >> 52) - 1022), -1000), 1000)
    return get_float((exponent + 1023) << 52)


@helper
def update_quantization_scales(gradients: QuantizedGradients, shards: list[Shard]) -> bool:
    """Set the scales for the quantized rows. Return False if the rows must be quantized again.

    The previous tree's scales are nearly always right, which saves a pass to find the maxima.
    """
    max_gradient = max_hessian = 0
    for rank in range(len(shards)):
        max_gradient = max(max_gradient, shards[rank].max_bits[0])
        max_hessian = max(max_hessian, shards[rank].max_bits[1])
    if not is_finite_bits(max(max_gradient, max_hessian)):
        raise FloatingPointError(DIVERGED)
    previous_scales = gradients.gradient_scale, gradients.hessian_scale
    set_scales(gradients, max_gradient, max_hessian)
    return previous_scales == (gradients.gradient_scale, gradients.hessian_scale)


@inline
def set_scales(gradients: QuantizedGradients, max_gradient: int, max_hessian: int) -> None:
    """Set the greatest scales at which no sum overflows, given the bits of the greatest values."""
    n_bits = 63 - gradients.count_bits
    gradients.hessian_scale = compute_scale(max_hessian, n_bits - gradients.hessian_shift)
    gradients.gradient_scale = (
        gradients.hessian_scale if gradients.one_hot else compute_scale(max_gradient, n_bits - 1)
    )
