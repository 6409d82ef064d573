"""Converting raw histograms to prefix sums, and merging and subtracting them.

Building is fastest by [bin, lane], and searching on prefix sums by [lane, bin]. Prefix sums can be
subtracted as well as raw sums, so a sibling's histogram costs one vector subtraction.
"""

from typing import Any

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import clear_range
from boostwood._jit.shuffles import (
    compute_prefix_sums,
    interleave_even_lanes,
    interleave_odd_lanes,
    join_vectors,
)
from boostwood._jit.vector import Vector, load, prefetch, splat, store
from boostwood.tree.cpu.histogram_builder import add_lanes
from boostwood.tree.cpu.state import PrefixSums, Scratch


@helper
def merge_histogram(sums: np.ndarray, other: np.ndarray, start: int, stop: int) -> None:
    """Add another thread's partial histogram. That thread clears it, to retain its cache lines."""
    for offset in range(start, stop, 8):
        store(sums, offset, load(sums, offset, 8) + load(other, offset, 8))


@helper
def unbundle_histogram(
    scratch: Scratch, raw: np.ndarray, offset: int, feature: Any, size: int, n_lanes: int
) -> None:
    """Write one feature's histogram to `staged`, from the joint histogram of its bundle."""
    for _ in range(size // (feature.bin_stride * (feature.n_bins - feature.first_bin))):
        for bin in range(feature.first_bin, feature.n_bins):
            for _ in range(feature.bin_stride):
                add_lanes(scratch.staged, bin * n_lanes, raw, offset, n_lanes)
                offset += n_lanes


@inline
def _load_four_pairs(raw: np.ndarray, offset: int, stride: int) -> Vector:
    first = join_vectors(load(raw, offset, 2), load(raw, offset + stride, 2))
    second = join_vectors(load(raw, offset + 2 * stride, 2), load(raw, offset + 3 * stride, 2))
    return join_vectors(first, second)


@inline
def _accumulate_lanes(
    raw: np.ndarray, start: int, n_lanes: int, sums: PrefixSums, next_sums: PrefixSums
) -> None:
    prefix_sums, offset, size = sums
    for lane in range(0, n_lanes, 2):
        before = splat(0, 8)
        for bin in range(0, size, 8):
            first = start + bin * n_lanes + lane
            even = _load_four_pairs(raw, first, 2 * n_lanes)
            odd = _load_four_pairs(raw, first + n_lanes, 2 * n_lanes)
            odd_sums, before = compute_prefix_sums(even + odd, before, 2)
            even_sums, index = odd_sums - odd, offset + lane * size + bin
            store(prefix_sums, index, interleave_even_lanes(even_sums, odd_sums))
            store(prefix_sums, index + size, interleave_odd_lanes(even_sums, odd_sums))
            prefetch(next_sums[0], next_sums[1] + lane * size + 2 * bin)
            prefetch(next_sums[0], next_sums[1] + lane * size + 2 * bin + 8)
            if n_lanes == 2:
                store(raw, first, splat(0, 16))


@helper
def accumulate_histogram(
    raw: np.ndarray, start: int, n_lanes: int, sums: PrefixSums, next_sums: PrefixSums
) -> None:
    """Write the prefix sums of a raw histogram and clear it, while prefetching `next_sums`."""
    if n_lanes == 2:
        _accumulate_lanes(raw, start, 2, sums, next_sums)
    else:
        _accumulate_lanes(raw, start, n_lanes, sums, next_sums)
        clear_range(raw, start, sums[2] * n_lanes)


@helper
def add_zero_bin(totals: np.ndarray, n_lanes: int, zero_bin: int, sums: PrefixSums) -> None:
    """Fill in a sparse feature's zero bin: the node's totals minus its other bins."""
    prefix_sums, offset, size = sums
    for lane in range(n_lanes):
        remainder = totals[lane] - prefix_sums[offset + (lane + 1) * size - 1]
        for bin in range(zero_bin, size):
            prefix_sums[offset + lane * size + bin] += remainder


@inline
def subtract_histogram(
    parent: PrefixSums, child: PrefixSums, n_lanes: int, out: PrefixSums
) -> None:
    for i in range(0, n_lanes * out[2], 8):
        store(
            out[0], out[1] + i, load(parent[0], parent[1] + i, 8) - load(child[0], child[1] + i, 8)
        )
