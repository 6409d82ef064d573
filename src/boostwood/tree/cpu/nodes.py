"""Creating nodes: their sums, values and thresholds, and the features they may split on."""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import get_next_float, mix_seed
from boostwood._jit.native import clear_range
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.binning.threshold_selection import BIN_MAX, BIN_MIN, BIN_THRESHOLD, compute_midpoint
from boostwood.data.matrix_view import find_lower_bound
from boostwood.tree.cpu.gradients import IN_BAG
from boostwood.tree.cpu.state import NONE, Grower, Splits


@inline
def reset_splits(splits: Splits, n: int) -> None:
    for batch_index in range(n):
        splits.records[batch_index].gain, splits.records[batch_index].feature_index = -np.inf, NONE
        splits.records[batch_index].variance = -1.0


@inline
def count_stored_lanes(grower: Grower) -> int:
    """Return the number of lanes that a split passes on to its children."""
    return grower.gradients.hessian_lane + 1 + grower.n_outputs


@inline
def count_search_lanes(grower: Grower, node: int) -> int:
    """Return the number of lanes on which the split of `node` is searched."""
    return grower.gradients.hessian_lane + 1 + grower.nodes[node].n_outputs


@inline
def may_split(grower: Grower, node: int) -> bool:
    current_node, params = grower.nodes[node], grower.params
    return current_node.depth < params.max_depth and current_node.count >= max(
        params.min_samples_split, 2 * params.min_samples_leaf
    )


@inline
def caches_histogram(grower: Grower, node: int) -> bool:
    """Return whether a child of `node` could use its histogram for subtraction."""
    current_node, params = grower.nodes[node], grower.params
    return (
        current_node.depth + 1 < params.max_depth and current_node.count >= grower.min_cached_rows
    )


@helper
def is_pure(grower: Grower, node: int) -> bool:
    """Return whether all rows of `node` have the same label, or False without labels."""
    label, seen = grower.gradients.labels, NONE
    for rank in range(len(grower.shards) if len(label) else 0):
        shard = grower.shards[rank]
        for i in range(shard.ranges[node, 0], shard.ranges[node, 1]):
            if seen != NONE and label[shard.rows[IN_BAG, i]] != seen:
                return False
            seen = label[shard.rows[IN_BAG, i]]
    return seen != NONE


@helper
def initialize_node(grower: Grower, node: int, parent: int, seed: int) -> None:
    """Initialize a new leaf from its row of `grower.sums`."""
    gradients, current_node, sums = grower.gradients, grower.nodes[node], grower.sums[node]
    current_node.count, current_node.weight = (
        sums[0] & gradients.count_mask,
        sums[gradients.hessian_lane] >> gradients.hessian_shift,
    )
    current_node.weight += grower.l2
    current_node.seed, current_node.parent, current_node.left, current_node.slot = (
        seed,
        parent,
        0,
        NONE,
    )
    grower.splits.records[node].feature_index = NONE
    current_node.depth, current_node.lower, current_node.upper = 0, -np.inf, np.inf
    if parent != NONE:
        ancestor = grower.nodes[parent]
        current_node.depth, current_node.lower, current_node.upper = (
            ancestor.depth + 1,
            ancestor.lower,
            ancestor.upper,
        )
    first, weight = gradients.hessian_lane + 1, max(current_node.weight, 1.0)
    current_node.n_outputs, current_node.value_row = grower.n_outputs, node
    for k in range(grower.n_outputs):
        gradient_sum = np.float64(sums[first + k])
        gradient_sum -= min(max(gradient_sum, -grower.l1), grower.l1)
        grower.values[node, k] = gradient_sum / weight


@inline
def get_clipped_value(grower: Grower, node: int, k: int) -> float:
    current_node = grower.nodes[node]
    return min(max(grower.values[node, k], current_node.lower), current_node.upper)


@helper
def split_node(grower: Grower, node: int) -> None:
    """Create the two children of `node` from its split."""
    left, right, split = grower.n_nodes, grower.n_nodes + 1, grower.splits.records[node]
    grower.n_nodes += 2
    grower.nodes[node].left = left
    for lane in range(count_stored_lanes(grower)):
        grower.sums[left, lane] = grower.splits.left_sums[node, lane]
        grower.sums[right, lane] = grower.sums[node, lane] - grower.sums[left, lane]
    for side in range(2):
        initialize_node(grower, left + side, node, mix_seed(grower.nodes[node].seed, side))
    monotonic = grower.params.monotonic
    if len(monotonic) and monotonic[split.feature_index]:
        middle = (get_clipped_value(grower, left, 0) + get_clipped_value(grower, right, 0)) / 2
        is_increasing = monotonic[split.feature_index] > 0
        grower.nodes[right - is_increasing].upper = grower.nodes[left + is_increasing].lower = (
            middle
        )
    if not grower.bins.features[split.feature_index].categorical:
        set_threshold(grower.bins, split, grower.params.exact_thresholds)


@inline
def set_threshold(bins: BinnedMatrix, split: np.record, exact_thresholds: bool) -> None:
    """Put the threshold, as a value and as a bin, midway across the node's empty bins."""
    feature, bounds = bins.features[split.feature_index], bins.bounds
    if split.next_bin == 0:
        split.threshold, split.bin_threshold = np.inf, feature.n_bins - 1
        return
    last_bin = feature.bin_offset + split.bin_threshold
    next_bin = feature.bin_offset + split.next_bin
    threshold = split.threshold
    if threshold != threshold:
        threshold = compute_midpoint(
            bounds[BIN_MIN if feature.exact else BIN_MAX, last_bin], bounds[BIN_MIN, next_bin]
        )
    bin_threshold = (
        find_lower_bound(bounds[BIN_MIN], last_bin + 1, next_bin, get_next_float(threshold)) - 1
    )
    exact = feature.exact and exact_thresholds
    split.bin_threshold, split.threshold = (
        bin_threshold - feature.bin_offset,
        threshold if exact else bounds[BIN_THRESHOLD, bin_threshold],
    )


@helper
def sample_node_features(grower: Grower, node: int, mask: np.ndarray, n_draws: int) -> None:
    """Set `mask` to at most `n_draws` random features that interaction constraints allow."""
    groups, n_allowed = grower.params.interaction_constraints, 0
    clear_range(mask, 0, len(mask))
    for group in range(len(groups)):
        ancestor = grower.nodes[node].parent
        while ancestor != NONE and groups[group, grower.splits.records[ancestor].feature_index]:
            ancestor = grower.nodes[ancestor].parent
        for feature_index in range(len(mask) if ancestor == NONE else 0):
            mask[feature_index] |= groups[group, feature_index]
    for feature_index in range(len(mask)):
        mask[feature_index] |= len(groups) == 0
        n_allowed += mask[feature_index]
    for feature_index in range(len(mask) if n_draws < n_allowed else 0):
        if mask[feature_index]:
            mask[feature_index] = (
                (mix_seed(grower.nodes[node].seed, 2 + feature_index) >> 31) * n_allowed
            ) >> 32 < n_draws
            n_draws -= mask[feature_index]
            n_allowed -= 1
