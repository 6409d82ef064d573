"""Growing one tree depth-first on one thread, and writing it in the model's format."""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.math import mix_seed
from boostwood._jit.native import allocate_local, clear_range
from boostwood._jit.shuffles import compress_store, pack_mask
from boostwood._jit.vector import (
    Vector,
    iota,
    load,
    minimum,
    reduce_min,
    reinterpret,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.binning.threshold_selection import BIN_MIN
from boostwood.model.trees import LEAF, NO_BITSET
from boostwood.parallel.thread_pool import poll_signals
from boostwood.tree.cpu.nodes import set_threshold
from boostwood.tree.cpu.partition import is_in_bitset
from boostwood.tree.cpu.state import NONE, SPLIT
from boostwood.tree.forest.keys import (
    LANES,
    MAX_KEY,
    MISSING_KEY,
    convert_key_to_value,
    find_key_bins,
    find_right_lanes,
    gather_keys,
)
from boostwood.tree.forest.quantization import quantize_node, set_row_weights
from boostwood.tree.forest.search import find_split
from boostwood.tree.forest.state import (
    CATEGORY_MASK,
    MISSING_LEFT,
    NO_MISSING,
    WEIGHT,
    ForestGrower,
)


@kernel
def grow_tree(grower: ForestGrower, weights: np.ndarray, max_weight: float, seed: int) -> None:
    """Grow a tree on the rows of positive weight, and set their `leaves`."""
    set_row_weights(grower, weights, max_weight)
    params, n_rows = grower.params, 0
    for i in range(len(grower.row_order)):
        grower.rows[n_rows] = row = grower.row_order[i]
        n_rows += grower.row_values[row, WEIGHT] > 0
    for i in range(len(grower.bins.features)):
        grower.features[i] = grower.matrix.feature_order[i]
    clear_range(grower.leaves, 0, len(grower.leaves))
    clear_range(grower.depth_sizes, 0, n_rows + 1)
    grower.n_nodes = grower.n_bitsets = 0
    grower.stack[0], n_stacked = _add_node(grower, 0, n_rows, 0, mix_seed(seed, -1)), 1
    min_rows = max(params.min_samples_split, 2 * params.min_samples_leaf)
    while n_stacked:
        n_stacked -= 1
        index = grower.stack[n_stacked]
        node, position = grower.nodes[index], NONE
        rows, n = slice_from(grower.rows, node.start), int(node.count)
        if n >= min_rows and node.depth < params.max_depth and quantize_node(grower, rows, n):
            position = find_split(grower, rows, n, node.seed)
        if position == NONE:
            for i in range(n):
                grower.leaves[rows[i]] = index
            continue
        _split_node(grower, node, position)
        grower.stack[n_stacked], grower.stack[n_stacked + 1] = node.left + 1, node.left
        n_stacked += 2
        poll_signals(grower.thread_pool, n * min(params.max_features, len(grower.bins.features)))


@inline
def _add_node(grower: ForestGrower, start: int, count: int, depth: int, seed: int) -> int:
    node = grower.nodes[grower.n_nodes]
    node.start, node.count, node.depth, node.seed, node.left = start, count, depth, seed, 0
    node.depth_index = grower.depth_sizes[depth]
    grower.depth_sizes[depth] += 1
    grower.n_nodes += 1
    return grower.n_nodes - 1


@inline
def _split_node(grower: ForestGrower, node: np.record, position: int) -> None:
    """Apply the split that the search stored at `position`, and create the children."""
    node.feature_index, node.threshold = grower.features[position], grower.thresholds[position]
    missing_side, start, n = grower.missing_sides[position], node.start, node.count
    if len(grower.is_categorical) and grower.is_categorical[node.feature_index]:
        n_left = _split_categories(grower, node, position)
    else:
        n_left = _partition_rows(grower, node, missing_side & 1, False)
        is_left_larger, node.bitset_index = 2 * n_left > n, NO_BITSET
        node.missing_left = (missing_side == MISSING_LEFT) | (
            missing_side == NO_MISSING
        ) & is_left_larger
    node.left = _add_node(grower, start, n_left, node.depth + 1, mix_seed(node.seed, 0))
    _add_node(grower, start + n_left, n - n_left, node.depth + 1, mix_seed(node.seed, 1))


@helper
def _split_categories(grower: ForestGrower, node: np.record, position: int) -> int:
    """Partition the rows and store the bitset. Absent categories follow the larger child."""
    order, n_categories = grower.category_orders[position], grower.category_counts[position]
    if n_categories == 0:
        order[0] = grower.least_keys[position] & CATEGORY_MASK
        order[1] = grower.greatest_keys[position] & CATEGORY_MASK
        n_categories, node.threshold = 2, 0
    bitset, node.bitset_index = grower.bitsets[grower.n_bitsets], grower.n_bitsets
    grower.n_bitsets += 1
    store(bitset, 0, _create_bitset(order, 0, node.threshold + 1))
    n_left = _partition_rows(grower, node, 0, True)
    if 2 * n_left > node.count:
        store(bitset, 0, _create_bitset(order, node.threshold + 1, n_categories) ^ 255)
    node.missing_left = bitset[0] & 1
    return n_left


@inline
def _create_bitset(categories: np.ndarray, start: int, stop: int) -> Vector:
    words = splat(np.int32(0), 8)
    for i in range(start, stop):
        bit = splat(np.int32(1), 8) << (categories[i] & 31)
        words |= where(iota(np.int32, 8) == categories[i] >> 5, bit, 0)
    return reinterpret(words, np.uint8)


@inline
def _partition_rows(
    grower: ForestGrower, node: np.record, missing_right: int, is_categorical: bool
) -> int:
    """Move the left rows first, keeping their order, and count them. Set `node.next_key`."""
    rows, n, row_stride = slice_from(grower.rows, node.start), node.count, grower.matrix.row_stride
    column = grower.matrix.offsets[node.feature_index]
    high_bits = splat(grower.matrix.high_bits[node.feature_index], LANES)
    thresholds, next_keys = splat(node.threshold, LANES), splat(np.int32(MAX_KEY), LANES)
    bitset = thresholds
    if is_categorical:
        bitset = reinterpret(load(grower.bitsets, 32 * node.bitset_index, 32), np.int32)
    offsets, overwritten, n_left, n_right = (
        allocate_local(np.int64, LANES),
        load(rows, n, LANES),
        0,
        0,
    )
    for i in range(0, n, LANES):
        for lane in range(LANES):
            offsets[lane] = rows[i + lane] * row_stride
        keys, block = gather_keys(grower.matrix, column, offsets, high_bits), load(rows, i, LANES)
        is_valid = iota(np.int32, LANES) < n - i
        if is_categorical:
            right_bits = ~pack_mask(is_in_bitset(bitset, keys))
        else:
            right_bits = pack_mask(find_right_lanes(keys, thresholds, missing_right))
            next_keys = minimum(next_keys, where(is_valid & (keys > thresholds), keys, MAX_KEY))
        n_left = compress_store(rows, n_left, block, pack_mask(is_valid) & ~right_bits)
        n_right = compress_store(
            grower.right_rows, n_right, block, pack_mask(is_valid) & right_bits
        )
    for i in range(0, n_right, LANES):
        store(rows, n_left + i, load(grower.right_rows, i, LANES))
    store(rows, n, overwritten)
    node.next_key = reduce_min(next_keys)
    return n_left


@kernel
def write_tree(
    grower: ForestGrower, nodes: np.ndarray, bitsets: np.ndarray, node_indices: np.ndarray
) -> None:
    """Fill in zero-initialized `nodes` in level order, and each of the grower's nodes' index."""
    depth_starts, depth, n_above = grower.depth_sizes, 0, 0
    while n_above < grower.n_nodes:
        depth_starts[depth], n_above, depth = n_above, n_above + depth_starts[depth], depth + 1
    for index in range(grower.n_nodes):
        node = grower.nodes[index]
        node_indices[index] = depth_starts[node.depth] + node.depth_index
        stored_node = nodes[np.uint32(node_indices[index])]
        stored_node.count, stored_node.feature_index = node.count, LEAF
        stored_node.bitset_index = NO_BITSET
    n_splits = 0
    for index in range(grower.n_nodes):  # a branch on each node would be mispredicted
        grower.stack[n_splits] = index
        n_splits += grower.nodes[index].left != 0
    if grower.params.random_thresholds:
        _find_next_bins(grower, grower.stack[:n_splits])
    for i in range(n_splits):
        node = grower.nodes[grower.stack[i]]
        stored_node = nodes[np.uint32(node_indices[np.uint32(grower.stack[i])])]
        stored_node.left, stored_node.feature_index = node_indices[node.left], node.feature_index
        stored_node.missing_left, stored_node.bitset_index = node.missing_left, node.bitset_index
        if node.bitset_index == NO_BITSET:
            stored_node.threshold = _compute_threshold(grower, node)
    n_bitsets = 0
    for index in range(grower.n_nodes if grower.n_bitsets else 0):
        if nodes[index].bitset_index != NO_BITSET:
            store(bitsets, 32 * n_bitsets, load(grower.bitsets, 32 * nodes[index].bitset_index, 32))
            nodes[index].bitset_index, n_bitsets = n_bitsets, n_bitsets + 1


@inline
def _find_next_bins(grower: ForestGrower, splits: np.ndarray) -> None:
    """Replace the `next_key` of each of `splits` as for best splits, by the next bin's."""
    keys = allocate_local(np.int32, LANES)
    firsts, lasts = allocate_local(np.int32, LANES), allocate_local(np.int32, LANES)
    for start in range(0, len(splits), LANES):
        for lane in range(LANES):
            node = grower.nodes[splits[min(start + lane, len(splits) - 1)]]
            feature = grower.bins.features[node.feature_index]
            keys[lane], firsts[lane] = node.threshold, feature.bin_offset
            lasts[lane] = feature.bin_offset + feature.n_bins - 1
        first, last = load(firsts, 0, LANES), load(lasts, 0, LANES)
        store(keys, 0, find_key_bins(grower.matrix, load(keys, 0, LANES), first, last) - first)
        for lane in range(min(LANES, len(splits) - start)):
            node = grower.nodes[splits[start + lane]]
            node.next_key = MAX_KEY if node.next_key == MAX_KEY else MISSING_KEY + keys[lane] + 1


@inline
def _compute_threshold(grower: ForestGrower, node: np.record) -> float:
    """Return a value that separates the same rows as the key `node.threshold`."""
    if node.next_key == MAX_KEY:  # only missing values go right
        return np.inf
    split = allocate_local(SPLIT, 1)[0]
    split.feature_index, split.threshold = node.feature_index, np.nan
    split.bin_threshold, split.next_bin = node.threshold - MISSING_KEY, node.next_key - MISSING_KEY
    if grower.params.random_thresholds:
        index = grower.bins.features[node.feature_index].bin_offset + split.next_bin
        low, high = grower.bins.bounds[BIN_MIN, index - 1], grower.bins.bounds[BIN_MIN, index]
        threshold = convert_key_to_value(grower.matrix, node.feature_index, node.threshold)
        split.bin_threshold = split.next_bin - 1
        split.threshold = threshold if low <= threshold < high else np.nan  # NaN: their midpoint
    set_threshold(grower.bins, split, True)
    return split.threshold
