"""Finding a node's split: sampling features, and searching them one group at a time."""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import convert_floats_to_keys, convert_keys_to_floats, mix_seed
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import gather_vector, join_vectors, pack_mask
from boostwood._jit.vector import (
    Vector,
    convert,
    count_set_bits,
    iota,
    load,
    maximum,
    minimum,
    reduce_max,
    reinterpret,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.tree.cpu.state import NONE
from boostwood.tree.forest.categories import compute_random_gain, find_best_prefix, sort_categories
from boostwood.tree.forest.gain import evaluate_thresholds
from boostwood.tree.forest.histogram import build_histogram, find_best_slots, find_ranked_keys
from boostwood.tree.forest.keys import (
    LANES,
    MAX_KEY,
    MISSING_KEY,
    gather_keys,
)
from boostwood.tree.forest.state import NO_MISSING, Extent, ForestGrower

# Up to this many rows, or keys in their range, a pass for each is faster than a histogram.
MAX_DIRECT_ROWS, MAX_DIRECT_KEYS = 6, 4
MAX_PAIRED_ROWS = 32  # up to this many, a node often has only two of a feature's categories
TIE_TOLERANCE = 1e-5  # relative; exceeds the rounding errors between equal splits

Candidates = tuple[Vector, Vector, Vector]
"""For each lane: the best gain so far, its threshold, and its `missing_right`."""


@inline
def find_split(grower: ForestGrower, rows: np.ndarray, n: int, seed: int) -> int:
    """Return the best split's position in `grower.features`, or NONE.

    Search `max_features` random features. If all are constant, search the next one that is not.
    """
    n_features, first, is_varied = len(grower.bins.features), 0, False
    n_sampled = min(grower.params.max_features, n_features)
    while first < n_sampled or (first < n_features and not is_varied):
        is_extra = first >= n_sampled
        n_lanes = min(LANES, (n_features if is_extra else n_sampled) - first)
        if n_sampled < n_features:
            _draw_features(grower.features, first, n_lanes, n_features, seed)
        if n_sampled == n_features:  # constant arguments specialize the loop
            extent = _load_keys(grower, rows, n, first, n_lanes, 0)
        elif n_lanes <= LANES // 2:
            extent = _load_keys(grower, rows, n, first, n_lanes, LANES // 2)
        else:
            extent = _load_keys(grower, rows, n, first, n_lanes, LANES)
        active_bits = pack_mask(extent[0] < extent[2]) & ((1 << n_lanes) - 1)
        active_bits &= -active_bits if is_extra else -1
        store(grower.gains, first, splat(np.float32(-np.inf), LANES))
        is_varied |= active_bits != 0
        if active_bits and len(grower.is_categorical):
            active_bits = _search_categorical(grower, n, first, extent, active_bits, seed)
        if active_bits:
            _search_numeric(grower, n, first, extent, active_bits, seed)
        first += n_lanes
    return _select_feature(grower, first, seed)


@inline
def _draw_features(features: np.ndarray, first: int, n: int, n_features: int, seed: int) -> None:
    """Continue a Fisher-Yates shuffle. Any initial order gives the same distribution."""
    for i in range(first, first + n):
        other = i + ((mix_seed(seed, 2 + i) >> 31) * (n_features - i) >> 32)
        features[i], features[other] = features[other], features[i]


@inline
def _draw_bits(seed: int, first: int) -> Vector:
    """Return 32 random bits for each position from `first`."""
    bits = (iota(np.uint32, LANES) + first) * 0x9E3779B1 + seed
    bits = (bits ^ bits >> 16) * 0x21F0AAAD
    bits = (bits ^ bits >> 15) * 0x735A2D97
    return bits ^ bits >> 15


@inline
def _load_keys(
    grower: ForestGrower, rows: np.ndarray, n: int, first: int, n_lanes: int, n_gathered: int
) -> Extent:
    """Copy the keys of the features at positions `first` to `first + n_lanes` to `grower.keys`.

    `n_gathered` is 0 if those are adjacent in a row, and otherwise at least `n_lanes`.
    """
    matrix, offsets = grower.matrix, allocate_local(np.int64, LANES)
    high_bits = allocate_local(np.int32, LANES)
    for lane in range(n_gathered):
        feature = grower.features[first + min(lane, n_lanes - 1)]
        offsets[lane], high_bits[lane] = matrix.offsets[feature], matrix.high_bits[feature]
    least = least_present = splat(np.int32(MAX_KEY), LANES)
    greatest, row_stride = splat(np.int32(MISSING_KEY), LANES), matrix.row_stride
    for i in range(n):
        start = rows[i] * row_stride
        if n_gathered == 0:
            keys = reinterpret(load(matrix.cells, start + 4 * first, 32), np.int32)
        elif n_gathered < LANES:
            half = gather_keys(matrix, start, offsets, load(high_bits, 0, 4))
            keys = join_vectors(half, half)
        else:
            keys = gather_keys(matrix, start, offsets, load(high_bits, 0, LANES))
        store(grower.keys, i * LANES, keys)
        least, greatest = minimum(least, keys), maximum(greatest, keys)
        least_present = minimum(least_present, keys - 1)
    return least, least_present + 1, greatest


@inline
def _search_numeric(
    grower: ForestGrower, n: int, first: int, extent: Extent, active_bits: int, seed: int
) -> None:
    """Store the best threshold of each feature whose lane is set in `active_bits`."""
    is_active = (1 << iota(np.int32, LANES)) & active_bits > 0
    has_missing = extent[0] == MISSING_KEY
    n_sides = 1 + (count_set_bits(has_missing & is_active) > 0)
    zeros = splat(np.int32(0), LANES)
    best = splat(np.float32(-np.inf), LANES), zeros, zeros
    n_keys = reduce_max(where(is_active, extent[2] - extent[1], 0)) + 1
    if grower.params.random_thresholds:
        thresholds = _draw_thresholds(extent, _draw_bits(seed, first))
        for index in range(2 * n_sides - 1):  # the third sends only missing values right
            thresholds = extent[2] if index == 2 else thresholds
            gains = evaluate_thresholds(grower, n, thresholds, min(index, 1))
            best = _update_candidates(best, gains, thresholds, min(index, 1))
    elif n <= MAX_DIRECT_ROWS or n_keys <= MAX_DIRECT_KEYS:
        for missing_right in range(n_sides):
            n_thresholds = n_keys - 1 + missing_right
            for i in range(min(n, n_thresholds)):
                thresholds = extent[1] + i
                if n_thresholds > n:
                    thresholds = maximum(load(grower.keys, i * LANES, LANES), extent[1])
                gains = evaluate_thresholds(grower, n, thresholds, missing_right)
                best = _update_candidates(best, gains, thresholds, missing_right)
    else:
        last_slot, is_ranked = build_histogram(grower, n, extent[1], n_keys, is_active)
        for missing_right in range(n_sides - 1, -1, -1):
            gains, slots = find_best_slots(grower, n, last_slot, missing_right)
            thresholds = find_ranked_keys(grower, n, slots) if is_ranked else extent[1] + slots - 1
            best = _update_candidates(best, gains, thresholds, missing_right)
    store(grower.gains, first, where(is_active, best[0], load(grower.gains, first, LANES)))
    store(
        grower.thresholds, first, where(is_active, best[1], load(grower.thresholds, first, LANES))
    )
    store(grower.missing_sides, first, where(has_missing, best[2], NO_MISSING))


@inline
def _update_candidates(
    best: Candidates, gains: Vector, thresholds: Vector, missing_right: int
) -> Candidates:
    is_better = gains > best[0]
    return (
        where(is_better, gains, best[0]),
        where(is_better, thresholds, best[1]),
        where(is_better, missing_right, best[2]),
    )


@inline
def _draw_thresholds(extent: Extent, bits: Vector) -> Vector:
    """Return keys that are uniform in value between the least present one and the greatest."""
    fractions = convert(reinterpret(bits >> 8, np.int32), np.float32) * 2.0**-24
    least, greatest = convert_keys_to_floats(extent[1]), convert_keys_to_floats(extent[2])
    keys = convert_floats_to_keys(least + (greatest - least) * fractions)
    return maximum(minimum(keys, extent[2] - 1), extent[1])


@helper
def _search_categorical(
    grower: ForestGrower, n: int, first: int, extent: Extent, active_bits: int, seed: int
) -> int:
    """Search the features with more than two categories in the node. Return the other lanes."""
    least, _, greatest = extent
    store(grower.least_keys, first, least)
    store(grower.greatest_keys, first, greatest)
    store(grower.category_counts, first, splat(np.int32(0), LANES))
    features = slice_from(grower.features, first)
    flags = gather_vector(grower.is_categorical, 0, features, LANES, 0, np.int32)
    bits = pack_mask((flags > 0) & (greatest - least > 1)) & active_bits
    if bits and n <= MAX_PAIRED_ROWS:
        distances = splat(np.int32(0), LANES)
        for i in range(0, n * LANES, LANES):
            keys = load(grower.keys, i, LANES)
            distances |= minimum(keys - least, greatest - keys)
        bits &= pack_mask(distances > 0)
    other_bits, random_gain = active_bits ^ bits, -1.0
    while bits:
        lane, bits = count_set_bits(~bits & (bits - 1)), bits & (bits - 1)
        position, order = first + lane, grower.category_orders[first + lane]
        key_range = grower.least_keys[position], grower.greatest_keys[position]
        n_categories = sort_categories(grower, n, lane, key_range, order)
        gain, rank = find_best_prefix(grower, n, order, n_categories, mix_seed(seed, -3 - position))
        n_penalized = max(n_categories - grower.params.n_unpenalized_categories, 0)
        if n_penalized and random_gain < 0:
            random_gain = compute_random_gain(grower, n)
        grower.gains[position], grower.thresholds[position] = gain - n_penalized * random_gain, rank
        grower.category_counts[position] = n_categories
    return other_bits


@inline
def _select_feature(grower: ForestGrower, n_searched: int, seed: int) -> int:
    """Return the position of the greatest gain. A tie is broken at random."""
    max_gains = splat(np.float32(-np.inf), LANES)
    for first in range(0, n_searched, LANES):
        is_valid = iota(np.int32, LANES) < n_searched - first
        max_gains = maximum(max_gains, where(is_valid, load(grower.gains, first, LANES), -np.inf))
    max_gain = reduce_max(max_gains)
    if max_gain == -np.inf:
        return NONE
    min_gain = max_gain - abs(max_gain) * np.float32(TIE_TOLERANCE)
    priorities = positions = splat(np.int32(-1), LANES)
    for first in range(0, n_searched, LANES):
        position = iota(np.int32, LANES) + first
        priority = reinterpret(_draw_bits(seed >> 31, first) >> 1, np.int32)
        is_tied = (position < n_searched) & (load(grower.gains, first, LANES) >= min_gain)
        is_better = is_tied & (priority > priorities)
        priorities = where(is_better, priority, priorities)
        positions = where(is_better, position, positions)
    return reduce_max(where(priorities == reduce_max(priorities), positions, -1))
