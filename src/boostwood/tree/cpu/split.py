"""Finding the best split of one node on one feature, from the feature's prefix sums.

Each thread has its best split so far for a node in `scratch.best_splits`, at the node's
`batch_index`.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import get_bits, mix_seed, order_bits
from boostwood._jit.native import clear_range
from boostwood._jit.vector import Vector, count_set_bits, iota, load, splat, store, where
from boostwood.data.matrix_view import find_lower_bound
from boostwood.tree.cpu.categorical_penalty import compute_penalty
from boostwood.tree.cpu.gain import find_best_threshold
from boostwood.tree.cpu.nodes import count_search_lanes, count_stored_lanes
from boostwood.tree.cpu.state import NONE, Grower, PrefixSums, Scratch

MAX_KEY = 0x7FFFFFFFFFFFFFFF
FEW_CATEGORIES = 4  # this many have too few subsets to overfit
RARE = 256  # the bin index of the merged rare categories


@inline
def get_bin_sum(sums: PrefixSums, lane: int, bin: int) -> int:
    prefix_sums, offset, size = sums
    return prefix_sums[offset + lane * size + bin] - (
        prefix_sums[offset + lane * size + bin - 1] if bin else 0
    )


@inline
def is_better_split(gain: float, feature_index: int, split: np.record) -> bool:
    """Compare by gain, then by feature index, so that the search order does not matter."""
    return gain > split.gain or (gain == split.gain and feature_index < split.feature_index)


@helper
def _update_best_split(
    grower: Grower,
    scratch: Scratch,
    batch_index: int,
    feature_index: int,
    sums: PrefixSums,
    candidate: tuple[int, float],
    missing_right: int,
) -> bool:
    """Store the result of `find_best_threshold`, and return True, if it is the best so far."""
    split, (bin_threshold, gain) = scratch.best_splits.records[batch_index], candidate
    if bin_threshold == NONE or not is_better_split(gain, feature_index, split):
        return False
    split.gain, split.feature_index, split.bin_threshold, split.threshold = (
        gain,
        feature_index,
        bin_threshold,
        np.nan,
    )
    split.penalty = 0.0
    prefix_sums, offset, size = sums
    for lane in range(count_stored_lanes(grower)):
        first = offset + lane * size
        scratch.best_splits.left_sums[batch_index, lane] = (
            prefix_sums[first + bin_threshold] - prefix_sums[first] * missing_right
        )
    return True


@inline
def _is_left_larger(grower: Grower, scratch: Scratch, node: int, batch_index: int) -> bool:
    left_rows = scratch.best_splits.left_sums[batch_index, 0] & grower.gradients.count_mask
    return 2 * left_rows > grower.nodes[node].count


@helper
def find_numeric_split(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    sums: PrefixSums,
    lanes: Vector,
) -> bool:
    """Try every threshold, with missing values on either side. Return whether the best changed."""
    prefix_sums, offset, size = sums
    params, split, is_updated = grower.params, scratch.best_splits.records[batch_index], False
    n_missing = prefix_sums[offset] & grower.gradients.count_mask
    direction = params.monotonic[feature_index] if len(params.monotonic) else 0
    for missing_right in range(1 + (n_missing > 0)):
        # Only missing values on the left is the same split as only missing values on the right.
        min_rows = (
            max(params.min_samples_leaf, 0 if missing_right else n_missing + 1),
            params.min_samples_leaf,
        )
        candidate = find_best_threshold(
            grower, node, sums, missing_right, min_rows, direction, split.gain, lanes
        )
        if _update_best_split(
            grower, scratch, batch_index, feature_index, sums, candidate, missing_right
        ):
            is_updated, bin_threshold = True, candidate[0]
            is_left_larger = _is_left_larger(grower, scratch, node, batch_index)
            split.missing_left = missing_right == 0 if n_missing else is_left_larger
            next_bin = bin_threshold + 1
            while (
                next_bin < size
                and prefix_sums[offset + next_bin] == prefix_sums[offset + bin_threshold]
            ):
                next_bin += 1
            split.next_bin = next_bin if next_bin < size else 0
    return is_updated


@helper
def find_random_split(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    sums: PrefixSums,
    lanes: Vector,
) -> None:
    """Try one threshold, drawn from the range of the node's non-empty bins."""
    prefix_sums, offset, size = sums
    # Every row increases lane 0, packed or not.
    first = find_lower_bound(prefix_sums, offset, offset + size, prefix_sums[offset] + 1) - offset
    last = (
        find_lower_bound(prefix_sums, offset, offset + size, prefix_sums[offset + size - 1])
        - offset
    )
    bits = mix_seed(grower.nodes[node].seed, -2 - feature_index) >> 31
    bin_threshold = min(first + ((bits * max(last - first, 0)) >> 32), size - 1)
    merged = scratch.sorted_sums
    for lane in range(count_search_lanes(grower, node)):  # bins: missing, left and right
        start, bins = offset + lane * size, iota(np.int64, 8)
        sides = where(bins == 1, prefix_sums[start + bin_threshold], prefix_sums[start + size - 1])
        store(merged, 8 * lane, where(bins == 0, prefix_sums[start], sides))
    split = scratch.best_splits.records[batch_index]
    if (
        find_numeric_split(grower, scratch, node, batch_index, feature_index, (merged, 0, 8), lanes)
        and split.next_bin
    ):
        split.bin_threshold, split.next_bin = bin_threshold, bin_threshold + 1


@helper
def _stage_categories(grower: Grower, scratch: Scratch, sums: PrefixSums, n_lanes: int) -> int:
    """Write the sums of the frequent categories, then of the merged rare ones, to `staged`.

    Their bins go to `order`. Return their number.
    """
    mask, min_rows = grower.gradients.count_mask, grower.params.min_category_rows
    staged, rare, n = scratch.staged, RARE * n_lanes, 0
    for bin in range(sums[2]):
        rows = get_bin_sum(sums, 0, bin) & mask
        if rows:
            is_frequent = rows >= min_rows
            for lane in range(n_lanes):
                staged[(n * n_lanes if is_frequent else rare) + lane] += get_bin_sum(
                    sums, lane, bin
                )
            scratch.order[n] = bin
            n += is_frequent
    if staged[rare]:
        for lane in range(n_lanes):
            staged[n * n_lanes + lane], staged[rare + lane] = staged[rare + lane], 0
        scratch.order[n] = RARE
        n += 1
    return n


@inline
def compute_category_mean(
    grower: Grower, node: int, output: int, hessian: int, gradient: int
) -> tuple[float, float]:
    """Return a category's gradient sum and smoothed mean, both centered on the node's mean."""
    current_node = grower.nodes[node]
    excess = gradient - grower.values[current_node.value_row, output] * np.float64(hessian)
    return excess, excess / (
        hessian + grower.params.category_smoothing * current_node.weight / current_node.count
    )


@inline
def compute_sort_key(mean: float, category: int) -> int:
    """Return a sort key that orders categories by `mean`. No two are equal."""
    return order_bits(get_bits(mean)) & -256 | category


@helper
def _compute_sort_keys(grower: Grower, scratch: Scratch, node: int, n: int) -> None:
    """Set `keys` to order the staged categories by their mean, in the output that varies most."""
    gradients, staged, current_node = grower.gradients, scratch.staged, grower.nodes[node]
    max_variance = -1.0
    for k in range(current_node.n_outputs):
        variance = 0.0
        for category in range(n):
            offset = category * count_search_lanes(grower, node) + gradients.hessian_lane
            hessian, gradient = staged[offset] >> gradients.hessian_shift, staged[offset + 1 + k]
            excess, scratch.means[category] = compute_category_mean(
                grower, node, k, hessian, gradient
            )
            variance += excess * scratch.means[category]
        if variance > max_variance:
            max_variance = variance
            for category in range(n):
                scratch.keys[category] = compute_sort_key(scratch.means[category], category)
    store(scratch.keys, n, splat(MAX_KEY, 16))


@helper
def find_categorical_split(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    sums: PrefixSums,
) -> bool:
    """Sort the categories by mean and try every prefix as the left side, or one at random."""
    staged, keys, n_lanes = scratch.staged, scratch.keys, count_search_lanes(grower, node)
    n = _stage_categories(grower, scratch, sums, n_lanes)
    is_random = grower.params.random_thresholds
    bits = mix_seed(grower.nodes[node].seed, -2 - feature_index)
    _compute_sort_keys(grower, scratch, node, n)
    ranked = scratch.order[RARE + 1 :]
    for category in range(n):  # counting smaller keys is faster than a sort that branches
        rank = 0
        for other in range(0, n, 16):
            rank += count_set_bits(load(keys, other, 16) < keys[category])
        ranked[rank] = category
    size, random_rank = (n + 7) & -8, ((bits >> 31) * (n - 1)) >> 32
    for lane in range(n_lanes):
        cumulative = 0
        for rank in range(size):
            cumulative += staged[ranked[rank] * n_lanes + lane] if rank < n else 0
            is_skipped = is_random and rank != random_rank and rank < n - 1  # so one side is empty
            scratch.sorted_sums[lane * size + rank] = 0 if is_skipped else cumulative
    clear_range(staged, 0, n * n_lanes)
    sorted_sums, split = (scratch.sorted_sums, 0, size), scratch.best_splits.records[batch_index]
    candidate = find_category_threshold(
        grower, node, feature_index, sorted_sums, split.gain, splat(0, 8)
    )
    penalty = 0.0 if candidate[0] == NONE else compute_penalty(grower, scratch, node, split, n)
    return update_categorical_split(
        grower, scratch, node, batch_index, feature_index, n, candidate, penalty
    )


@inline
def find_category_threshold(
    grower: Grower,
    node: int,
    feature_index: int,
    sorted_sums: PrefixSums,
    min_gain: float,
    lanes: Vector,
) -> tuple[int, float]:
    """Call `find_best_threshold` on the prefix sums of sorted categories."""
    has_many = grower.bins.features[feature_index].n_bins > 1 + FEW_CATEGORIES
    min_rows = max(grower.params.min_samples_leaf, grower.params.min_category_split_rows * has_many)
    return find_best_threshold(
        grower, node, sorted_sums, 0, (min_rows, min_rows), 0, min_gain, lanes
    )


@inline
def update_categorical_split(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    n: int,
    candidate: tuple[int, float],
    penalty: float,
) -> bool:
    """Store a split of the `n` sorted categories in `scratch` if it is the best so far."""
    (bin_threshold, gain), split = candidate, scratch.best_splits.records[batch_index]
    sorted_sums, ranked = (scratch.sorted_sums, 0, (n + 7) & -8), scratch.order[RARE + 1 :]
    # `find_best_threshold` has applied min_split_gain to the unpenalized gain. In scikit-learn's
    # estimators, which have no fixed penalty, a nonzero min_split_gain is the only condition.
    if gain <= penalty and (grower.min_split_gain == 0 or grower.fixed_penalty > 0):
        return False
    if not _update_best_split(
        grower, scratch, batch_index, feature_index, sorted_sums, (bin_threshold, gain - penalty), 0
    ):
        return False
    split.penalty = penalty
    # Categories absent from the node follow the rare ones, or else the larger child.
    others_left = _is_left_larger(grower, scratch, node, batch_index)
    for rank in range(n):
        if scratch.order[ranked[rank]] == RARE:
            others_left = rank <= bin_threshold
    bitset = scratch.best_splits.left_categories[batch_index]
    store(bitset, 0, splat(np.uint8(255 * others_left), 32))
    for rank in range(n):
        bin = scratch.order[ranked[rank]]
        if bin != RARE and (rank <= bin_threshold) != others_left:
            bitset[bin >> 3] ^= 1 << (bin & 7)
    split.missing_left = bitset[0] & 1
    return True
