"""Finding the best split of each new node.

A warp takes one feature of one node. It puts the prefix sums in shared memory, in the CPU's
layout, and each thread runs the CPU's search on every 32nd bin.
"""

from typing import NamedTuple

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import compute_prefix_sums
from boostwood._jit.vector import Vector, load, reduce_sum, splat, store
from boostwood.boosting.cuda.intrinsics import (
    WARP_SIZE,
    argmax_warp,
    get_block_count,
    get_block_index,
    get_block_size,
    get_grid_index,
    get_grid_size,
    get_lane_index,
    get_shared_array,
    get_thread_index,
    read_lane,
    scan_warp,
    sum_warp,
    sync_warp,
    view_as_row,
)
from boostwood.boosting.cuda.state import MAX_BINS, TrainingState
from boostwood.tree.cpu.categorical_penalty import count_penalized_categories
from boostwood.tree.cpu.nodes import caches_histogram, may_split
from boostwood.tree.cpu.split import (
    RARE,
    compute_category_mean,
    compute_sort_key,
    find_category_threshold,
    find_numeric_split,
    find_random_split,
    get_bin_sum,
    update_categorical_split,
)
from boostwood.tree.cpu.state import NONE, SPLIT, Grower, PrefixSums, Scratch

ORDER_SIZE = 520  # each category's bin, then from RARE + 1 on the categories by rank


class _BestSplit(NamedTuple):
    """`Splits` with one entry, private to a thread."""

    records: np.ndarray
    left_sums: np.ndarray
    left_categories: np.ndarray


class _Scratch(NamedTuple):
    """What the CPU's search reads of its `Scratch`, and the warp's other shared memory."""

    best_splits: _BestSplit
    prefix_sums: np.ndarray
    sorted_sums: np.ndarray
    keys: np.ndarray
    order: np.ndarray


def count_scratch_bytes(n_lanes: int, has_categories: bool) -> int:
    """Return the shared memory for one warp's `_Scratch`."""
    if has_categories:
        return 8 * MAX_BINS * (2 * n_lanes + 1) + 2 * ORDER_SIZE
    return 8 * n_lanes * (MAX_BINS + 8)


@inline
def _create_scratch(state: TrainingState, best: _BestSplit) -> Scratch:
    """Return a `_Scratch`, which kernels accept in place of a `Scratch`."""
    start = (get_thread_index() >> 5) * state.scratch_bytes
    size = state.booster.grower.gradients.n_lanes * MAX_BINS
    return _Scratch(  # type: ignore[return-value]
        best,
        get_shared_array(np.int64, start, size),
        get_shared_array(np.int64, start + 8 * size, size),
        get_shared_array(np.int64, start + 16 * size, MAX_BINS),
        get_shared_array(np.int16, start + 16 * size + 8 * MAX_BINS, ORDER_SIZE),
    )


@inline
def _store_prefix_sums(values: Vector, prefix_sums: np.ndarray, lane: int, size: int) -> None:
    """`values` are this thread's eight bins of the `size` that the warp holds."""
    lower_sum = scan_warp(reduce_sum(values)) - reduce_sum(values)
    if 8 * get_lane_index() < size:
        sums, _ = compute_prefix_sums(values, splat(lower_sum, 8), 1)
        store(prefix_sums, lane * size + 8 * get_lane_index(), sums)


@inline
def _load_histogram(
    state: TrainingState, node: int, feature: int, prefix_sums: np.ndarray
) -> PrefixSums:
    """A node without a job holds its parent's histogram, from which its sibling's is subtracted."""
    grower = state.booster.grower
    column, histogram = grower.bins.features[feature], grower.histograms[grower.nodes[node].slot]
    size, sibling_slot = (column.n_bins + 7) & -8, NONE
    if state.job_indices[node] == NONE:
        left = grower.nodes[grower.nodes[node].parent].left
        sibling_slot = grower.nodes[2 * left + 1 - node].slot
    for lane in range(grower.gradients.n_lanes):
        start = column.bin_offset * grower.gradients.n_lanes + lane * size + 8 * get_lane_index()
        values = splat(0, 8)
        if 8 * get_lane_index() < size:
            values = load(histogram, start, 8)
            if sibling_slot != NONE:
                values -= load(grower.histograms[sibling_slot], start, 8)
                if caches_histogram(grower, node):
                    store(histogram, start, values)
        _store_prefix_sums(values, prefix_sums, lane, size)
    sync_warp()
    return prefix_sums, 0, size


@inline
def _list_categories(
    grower: Grower, scratch: Scratch, node: int, sums: PrefixSums, rare_sums: np.ndarray
) -> int:
    """Fill in the bin and sort key of each frequent category, then of the rare ones as one."""
    gradients, first = grower.gradients, 8 * get_lane_index()
    min_rows, last, n_local = max(grower.params.min_category_rows, 1), min(first + 8, sums[2]), 0
    store(rare_sums, 0, splat(0, 4))
    for bin in range(first, last):
        is_frequent = get_bin_sum(sums, 0, bin) & gradients.count_mask >= min_rows
        n_local += is_frequent
        for lane in range(gradients.n_lanes):
            rare_sums[lane] += 0 if is_frequent else get_bin_sum(sums, lane, bin)
    for lane in range(gradients.n_lanes):
        rare_sums[lane] = sum_warp(rare_sums[lane])
    category = scan_warp(n_local) - n_local
    n_frequent = read_lane(category + n_local, WARP_SIZE - 1)
    for bin in range(first, last):
        if get_bin_sum(sums, 0, bin) & gradients.count_mask >= min_rows:
            hessian, gradient = (
                get_bin_sum(sums, gradients.hessian_lane, bin),
                get_bin_sum(sums, gradients.hessian_lane + 1, bin),
            )
            _set_category(grower, scratch, node, category, bin, hessian, gradient)
            category += 1
    if rare_sums[0] and first == 0:
        hessian, gradient = rare_sums[gradients.hessian_lane], rare_sums[gradients.hessian_lane + 1]
        _set_category(grower, scratch, node, n_frequent, RARE, hessian, gradient)
    sync_warp()
    return n_frequent + (rare_sums[0] != 0)


@inline
def _set_category(
    grower: Grower,
    scratch: Scratch,
    node: int,
    category: int,
    bin: int,
    hessian: int,
    gradient: int,
) -> None:
    _, mean = compute_category_mean(
        grower, node, 0, hessian >> grower.gradients.hessian_shift, gradient
    )
    scratch.order[category], scratch.keys[category] = bin, compute_sort_key(mean, category)


@inline
def _split_categories(
    grower: Grower, scratch: Scratch, node: int, feature: int, sums: PrefixSums
) -> None:
    rare_sums, values = allocate_local(np.int64, 4), allocate_local(np.int64, 8)
    n_categories = _list_categories(grower, scratch, node, sums, rare_sums)
    ranked, size = scratch.order[RARE + 1 :], (n_categories + 7) & -8
    for category in range(get_lane_index(), n_categories, WARP_SIZE):
        rank, key = 0, scratch.keys[category]
        for other in range(n_categories):
            rank += scratch.keys[other] < key
        ranked[rank] = category
    sync_warp()
    for lane in range(grower.gradients.n_lanes):
        for offset in range(8):
            values[offset], rank = 0, 8 * get_lane_index() + offset
            if rank < n_categories:
                bin = scratch.order[ranked[rank]]
                values[offset] = rare_sums[lane] if bin == RARE else get_bin_sum(sums, lane, bin)
        _store_prefix_sums(load(values, 0, 8), scratch.sorted_sums, lane, size)
    sync_warp()
    threshold, gain = find_category_threshold(
        grower, node, feature, (scratch.sorted_sums, 0, size), -np.inf, splat(0, 1)
    )
    if (
        argmax_warp(-np.inf if threshold == NONE else gain, threshold) == threshold
        and threshold != NONE
    ):
        penalty = count_penalized_categories(grower, n_categories) * grower.fixed_penalty
        update_categorical_split(
            grower, scratch, node, 0, feature, n_categories, (threshold, gain), penalty
        )


@inline
def _copy_split(destination: np.record, source: np.record) -> None:
    destination.gain, destination.penalty = source.gain, source.penalty
    destination.threshold, destination.feature_index = np.nan, source.feature_index
    destination.bin_threshold, destination.next_bin = source.bin_threshold, source.next_bin
    destination.missing_left = source.missing_left


@inline
def _search_feature(state: TrainingState, node: int, offset: int, feature: int) -> None:
    """Write the candidate of `feature` for `node`, which is at `offset` among the new nodes."""
    grower = state.booster.grower
    candidate = offset * len(grower.bins.features) + feature
    is_allowed = len(grower.feature_masks) == 0 or grower.feature_masks[offset, feature] != 0
    if not (is_allowed or (state.job_indices[node] == NONE and caches_histogram(grower, node))):
        if get_lane_index() == 0:
            state.candidate_splits[candidate].gain = -np.inf
        return
    left_sums, bitset = (
        view_as_row(allocate_local(np.int64, 4)),
        state.candidate_categories[candidate],
    )
    scratch = _create_scratch(
        state, _BestSplit(allocate_local(SPLIT, 1), left_sums, view_as_row(bitset))
    )
    split = scratch.best_splits.records[0]
    split.gain, split.feature_index, split.bin_threshold, split.missing_left = -np.inf, NONE, 0, 1
    sums = _load_histogram(state, node, feature, scratch.prefix_sums)
    grower.first_bin, grower.bin_step = get_lane_index(), WARP_SIZE
    if not is_allowed:
        pass
    elif grower.bins.features[feature].categorical:
        _split_categories(grower, scratch, node, feature, sums)
    elif not (grower.params.random_bins and sums[2] > 8):
        find_numeric_split(grower, scratch, node, 0, feature, sums, splat(0, 1))
    elif get_lane_index() == 0:
        grower.bin_step = 1
        find_random_split(grower, scratch, node, 0, feature, sums, splat(0, 1))
    # Ties follow the CPU's order: missing values on the left first, then the lower threshold.
    is_second_pass = scratch.prefix_sums[0] != 0 and split.missing_left == 0
    order = (is_second_pass * MAX_BINS + split.bin_threshold) * WARP_SIZE + get_lane_index()
    if argmax_warp(split.gain, order) == order:
        _copy_split(state.candidate_splits[candidate], split)
        for lane in range(grower.gradients.n_lanes):
            state.candidate_sums[candidate, lane] = left_sums[0, lane]
    sync_warp()


@inline
def search_splits(state: TrainingState, first_node: int, n_new_nodes: int) -> None:
    grower, warp = state.booster.grower, get_thread_index() >> 5
    n_features = len(grower.bins.features)
    n_warps = min(get_block_size() >> 5, state.shared_bytes // state.scratch_bytes)
    task = warp * get_block_count() + get_block_index()
    while warp < n_warps and task < n_new_nodes * n_features:
        offset = int(np.int64(np.uint32(task) // np.uint32(n_features)))  # 32 bits divide faster
        if may_split(grower, first_node + offset):
            _search_feature(state, first_node + offset, offset, task - offset * n_features)
        task += n_warps * get_block_count()


@inline
def _select_split(state: TrainingState, node: int, offset: int) -> None:
    grower, n_features = state.booster.grower, len(state.booster.grower.bins.features)
    first, gain, best = offset * n_features, -np.inf, offset * n_features
    for candidate in range(first + get_lane_index(), first + n_features, WARP_SIZE):
        if state.candidate_splits[candidate].gain > gain:
            gain, best = state.candidate_splits[candidate].gain, candidate
    if argmax_warp(gain, best) != best or gain == -np.inf:
        return
    _copy_split(grower.splits.records[node], state.candidate_splits[best])
    for lane in range(grower.gradients.n_lanes):
        grower.splits.left_sums[node, lane] = state.candidate_sums[best, lane]
    store(grower.splits.left_categories[node], 0, load(state.candidate_categories[best], 0, 32))
    parent = grower.nodes[node].parent
    state.priorities[node] = gain if parent == NONE else min(gain, state.priorities[parent])


@inline
def select_splits(state: TrainingState, first_node: int, n_new_nodes: int) -> None:
    """Give each new node its best candidate. Ties go to the first feature."""
    offset = get_grid_index() >> 5
    while offset < n_new_nodes:
        if may_split(state.booster.grower, first_node + offset):
            _select_split(state, first_node + offset, offset)
        offset += get_grid_size() >> 5
