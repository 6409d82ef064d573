"""The best threshold of each feature of a group, from a histogram with one lane for each.

A row's slot is its bin relative to the node's least, or its rank where that makes the histogram
much shorter. Slot 0 has the missing values.

A slot has a channel for each output, one for the weight if there is only one output, and one for
the row count if `min_samples_leaf` needs it. Small counts of two classes share one channel, so a
classifier usually takes one addition for each cell.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.shuffles import join_vectors, pack_mask
from boostwood._jit.vector import (
    Vector,
    convert,
    iota,
    load,
    maximum,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.tree.forest.gain import compute_gain, compute_square, exclude_small_leaves
from boostwood.tree.forest.keys import LANES, MISSING_KEY
from boostwood.tree.forest.state import COUNT_BITS, MAX_COUNT, ForestGrower

RANKED_LANES = 8 * LANES  # of eight rows, which are ranked together
# The costs of scanning a slot and each of its outputs, relative to comparing two rows' keys.
SLOT_COST, OUTPUT_COST = 16, 8
SCATTERED_LANES = 4


@inline
def _is_packed(grower: ForestGrower) -> bool:
    return grower.has_counts and grower.n_outputs == 1 and grower.weight_sum <= MAX_COUNT >> 1


@inline
def _count_channels(grower: ForestGrower) -> int:
    n_sums = 1 if _is_packed(grower) else max(grower.n_outputs, 2)
    return n_sums + (grower.params.min_samples_leaf > 1)


@helper
def build_histogram(
    grower: ForestGrower, n: int, least_keys: Vector, n_keys: int, is_active: Vector
) -> tuple[int, bool]:
    """Add the rows to the histogram. Return its last slot, and whether the slots are ranks.

    The active lanes have at most `n_keys` consecutive keys from `least_keys`, or missing values.
    """
    is_ranked = n * n < (n_keys - n) * (SLOT_COST + OUTPUT_COST * grower.n_outputs)
    slot_size = _count_channels(grower) * LANES
    slots = grower.slots
    strides = where(is_active, np.int32(slot_size), np.int32(0))
    if is_ranked:
        _rank_keys(grower, n)
    for i in range(0, n * LANES, LANES):
        keys = load(grower.keys, i, LANES)
        slot = load(slots, i, LANES) if is_ranked else keys - least_keys + 1
        store(slots, i, where(keys == MISSING_KEY, 0, slot) * strides + iota(np.int32, LANES))
    for first_lane in range(0, LANES, SCATTERED_LANES):
        if pack_mask(is_active) >> first_lane & (1 << SCATTERED_LANES) - 1:
            _add_rows(grower, n, slice_from(slots, first_lane))
    counts = slice_from(grower.histogram, slot_size - LANES)
    for i in range(n * LANES if grower.params.min_samples_leaf > 1 else 0):
        counts[slots[i]] += 1
    return n if is_ranked else n_keys, is_ranked


@inline
def _add_rows(grower: ForestGrower, n: int, offsets: np.ndarray) -> None:
    histogram, weights, values = grower.histogram, grower.weights, grower.values
    if grower.n_outputs > 1:
        for i in range(n):
            _add_row(slice_from(histogram, grower.outputs[i] * LANES), offsets, i, weights[i])
    elif _is_packed(grower):
        for i in range(n):
            _add_row(histogram, offsets, i, weights[i] + (values[i] << COUNT_BITS))
    else:
        for i in range(n):
            weight, value = weights[i], values[i]
            for lane in range(SCATTERED_LANES):
                sums = slice_from(histogram, offsets[i * LANES + lane])
                sums[0] += weight
                sums[LANES] += value


@inline
def _add_row(sums: np.ndarray, offsets: np.ndarray, position: int, addend: int) -> None:
    for lane in range(SCATTERED_LANES):
        sums[offsets[position * LANES + lane]] += addend


@inline
def _rank_keys(grower: ForestGrower, n: int) -> None:
    """Set `slots` to 1 + the number of smaller keys. Counting is faster than sorting few rows."""
    short_keys = grower.short_keys
    for i in range(0, n * LANES, LANES):  # the least bin becomes the least int16; missing is last
        store(short_keys, i, convert(load(grower.keys, i, LANES) + 0x7FFF, np.int16))
    for i in range(0, n * LANES, RANKED_LANES):
        block, ranks = load(short_keys, i, RANKED_LANES), splat(np.int16(1), RANKED_LANES)
        for other in range(0, n * LANES, LANES):
            keys = load(short_keys, other, LANES)
            keys2 = join_vectors(keys, keys)
            keys4 = join_vectors(keys2, keys2)
            ranks += convert(block > join_vectors(keys4, keys4), np.int16)
        store(grower.slots, i, convert(ranks, np.int32))


@helper
def find_best_slots(
    grower: ForestGrower, n: int, last_slot: int, missing_right: int
) -> tuple[Vector, Vector]:
    """Return each lane's best gain and last left slot. `missing_right=0` clears the histogram."""
    n_channels, is_packed = _count_channels(grower), _is_packed(grower)
    if grower.n_outputs > 1 or grower.params.min_samples_leaf > 1 or missing_right:
        return _scan_slots(
            grower, n, last_slot, missing_right, grower.n_outputs, n_channels, is_packed
        )
    if is_packed:  # constants simplify the loop
        return _scan_slots(grower, n, last_slot, 0, 1, 1, True)
    return _scan_slots(grower, n, last_slot, 0, 1, 2, False)


@inline
def _pop_sums(histogram: np.ndarray, offset: int, is_retained: int) -> Vector:
    sums = load(histogram, offset, LANES)
    store(histogram, offset, sums & -is_retained)
    return sums


@inline
def _scan_slots(
    grower: ForestGrower,
    n: int,
    last_slot: int,
    missing_right: int,
    n_outputs: int,
    n_channels: int,
    is_packed: bool,
) -> tuple[Vector, Vector]:
    histogram, side_sums = grower.histogram, grower.side_sums
    n_sums = 1 if is_packed else max(n_outputs, 2)
    for offset in range(0, n_channels * LANES, LANES):
        store(side_sums, offset, _pop_sums(histogram, offset, missing_right) & missing_right - 1)
    first_sums, second_sums = load(side_sums, 0, LANES), load(side_sums, LANES, LANES)
    counts = load(side_sums, (n_channels - 1) * LANES, LANES)
    best_gains, best_slots = splat(np.float32(-np.inf), LANES), splat(np.int32(0), LANES)
    weight_sum, first_mean, slot = grower.weight_sum, grower.means[0], splat(np.int32(0), LANES)
    for index in range(1, last_slot + 1):
        start, slot = index * n_channels * LANES, slot + 1
        first_sums += _pop_sums(histogram, start, missing_right)
        if is_packed:
            weights = first_sums & MAX_COUNT
            squares = compute_square(first_sums >> COUNT_BITS, weights, first_mean)
        elif n_outputs == 1:
            second_sums += _pop_sums(histogram, start + LANES, missing_right)
            weights, squares = first_sums, compute_square(second_sums, first_sums, first_mean)
        else:
            weights = first_sums
            for offset in range(LANES, n_outputs * LANES, LANES):
                sums = load(side_sums, offset, LANES)
                sums += _pop_sums(histogram, start + offset, missing_right)
                store(side_sums, offset, sums)
                weights += sums
            squares = compute_square(first_sums, weights, first_mean)
            for k in range(1, n_outputs):
                squares += compute_square(
                    load(side_sums, k * LANES, LANES), weights, grower.means[k]
                )
        gains = compute_gain(squares, weights, weight_sum)
        if n_channels > n_sums:
            counts += _pop_sums(histogram, start + n_sums * LANES, missing_right)
            gains = exclude_small_leaves(gains, counts, n, grower.params.min_samples_leaf)
        best_slots = maximum(best_slots, where(gains > best_gains, slot, 0))
        best_gains = maximum(gains, best_gains)
    return best_gains, best_slots


@inline
def find_ranked_keys(grower: ForestGrower, n: int, ranks: Vector) -> Vector:
    """Return each lane's greatest key whose slot is at most `ranks`."""
    ends, result = (
        (ranks + 1) * (_count_channels(grower) * LANES),
        splat(np.int32(MISSING_KEY), LANES),
    )
    for i in range(0, n * LANES, LANES):
        is_left = load(grower.slots, i, LANES) < ends
        result = maximum(result, where(is_left, load(grower.keys, i, LANES), MISSING_KEY))
    return result
